"""apply_patch and undo, through a real server."""

import resource
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.processes import CHECKOUT


def edit(path, old, new):
    return f"--- {path}\n+++ {path}\n@@\n-{old}\n+{new}\n"


def create(path, text="new"):
    return f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+{text}\n"


def envelope(*rows):
    return "\n".join(["*** Begin Patch", *rows, "*** End Patch"])


def tree(folder):
    return {
        str(path.relative_to(folder)): (path.is_file() and path.read_bytes(), path.lstat().st_mode)
        for path in folder.rglob("*")
    }


@pytest.fixture
def files(folder):
    for name, mode in (("a", 0o755), ("b", 0o600), ("c", 0o444)):
        (folder / name).write_bytes(f"{name}\r\n".encode())
        (folder / name).chmod(mode)
    return folder / "a", folder / "b", folder / "c"


def test_a_patch_of_every_kind_lands_and_is_undone_exactly(client, folder, files):
    a, b, c = files
    before = tree(folder)
    patch = envelope(
        *(f"*** Update File: {a}", "-a", "+A"),
        *(f"*** Update File: {b}", f"*** Move to: {folder.name}/deep/er/b", "-b", "+B"),
        *(f"*** Delete File: {c}", f"*** Add File: {folder}/d", "+d"),
    )
    planned = client.call("apply_patch", patch=patch, create_dirs=True, dry_run=True).json
    assert tree(folder) == before
    done = client.call("apply_patch", patch=patch).json
    assert done["files"] == planned["files"]
    assert [file["action"] for file in done["files"]] == ["update", "move", "delete", "add"]
    after = tree(folder)
    assert sorted(after) == ["a", "d", "deep", "deep/er", "deep/er/b"]
    assert (after["a"], after["deep/er/b"]) == ((b"A\r\n", 0o100755), (b"B\r\n", 0o100600))
    assert len(client.call("undo_patch").json["files"]) == 5
    assert tree(folder) == before
    assert client.call("undo_patch", change_id=int(done["change_id"])).code == "already_undone"


def test_one_bad_file_leaves_all_as_they_were(client, folder, files):
    a, b, c = files
    (folder / "link").symlink_to(b)
    (folder / "dangling").symlink_to(folder / "nowhere")
    (folder / "picture").write_bytes(b"\x89PNG\0")
    (folder / "huge").write_bytes(b"x" * (10 * 1024 * 1024 + 1))
    before = tree(folder)
    for bad, code in [
        (edit(b, "wrong", "B"), "patch_mismatch"),
        (f"--- {b}\n+++ /dev/null\n@@\n-wrong\n", "patch_mismatch"),
        (edit(folder / "gone", "a", "b"), "not_found"),
        (create(b), "exists"),
        (create(f"{folder}/sub/"), "invalid_path"),
        (f"diff --git a/b b/c\nrename from {b}\nrename to {folder}/sub/\n", "invalid_path"),
        (create(folder / "dangling"), "exists"),
        (f"diff --git a/b b/c\nrename from {b}\nrename to {c}\n", "exists"),
        (f"--- {folder}/link\n+++ /dev/null\n@@\n-b\n", "invalid_path"),
        (create(b / "below"), "unreadable"),
        (create(folder / "x") + create(folder / "x" / "y"), "invalid_patch"),
        (edit(folder / "picture", "a", "b"), "binary_file"),
        (edit(folder / "huge", "a", "b"), "too_large"),
    ]:
        assert client.call("apply_patch", patch=edit(a, "a", "A") + bad, create_dirs=True).code == code, bad
    assert tree(folder) == before


def test_some_places_are_never_written(server, client, folder, add_root, tmp_path):
    (folder / ".git").mkdir()
    (folder / "into_git").symlink_to(folder / ".git")
    (folder / "out").symlink_to(tmp_path)
    add_root(folder / "frozen", read_only=True)
    add_root(server.folder)
    add_root(CHECKOUT)
    for path, code in [
        (folder / ".git" / "config", "protected_path"),
        (folder / "sub" / ".GIT", "protected_path"),
        (folder / "into_git" / "config", "protected_path"),
        (folder / ".env", "protected_path"),
        (folder / "out" / "x", "outside_roots"),
        (folder / "frozen" / "x", "read_only"),
        (CHECKOUT / "tools" / "mcp" / "planted.py", "protected_path"),
        (server.home / "x", "protected_path"),
        (server.folder / "user" / ".codex" / "config.toml", "protected_path"),
    ]:
        assert client.call("apply_patch", patch=create(path), create_dirs=True, dry_run=True).code == code, path


def test_the_switches_are_checked_at_the_call(server, client, folder):
    writers = {"apply_patch", "undo_patch", "exec_command", "write_stdin", "download_artifact"}
    assert writers <= set(client.tools())
    for statement, code in [
        ("UPDATE hermesbridge_bridgesettings SET read_only = {}", "read_only"),
        ("UPDATE hermesbridge_client SET read_only = {}", "read_only"),
        ("UPDATE tools_root SET read_only = {}", "read_only"),
        (
            "UPDATE tools_workbenchsettings SET (allow_patch, allow_exec, allow_save) = (1-{0}, 1-{0}, 1-{0})",
            "switched_off",
        ),
    ]:
        server.sql(statement.format(1))
        try:
            assert not writers & set(client.tools())
            assert {client.call(name).code for name in writers} == {code}
        finally:
            server.sql(statement.format(0))


def test_patches_at_the_same_moment_all_land(client, other, folder):
    (file := folder / "f").write_text("".join(f"line {n}\n" for n in range(20)), encoding="utf-8")

    def send(n):
        return (client, other)[n % 2].call("apply_patch", patch=edit(file, f"line {n}", f"done {n}")).json["ok"]

    with ThreadPoolExecutor(10) as pool:
        assert all(pool.map(send, range(20)))
    assert file.read_text(encoding="utf-8") == "".join(f"done {n}\n" for n in range(20))


def test_a_repeat_is_not_applied_again(client, other, files):
    patch = f"--- {files[0]}\n+++ {files[0]}\n@@\n a\n+more\n"
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: client.call("apply_patch", patch=patch).json, range(4)))
    assert len({reply["change_id"] for reply in replies}) == 1
    assert sum("deduplicated" in reply for reply in replies) == 3
    assert files[0].read_bytes() == b"a\r\nmore\r\n"
    assert "deduplicated" not in other.call("apply_patch", patch=patch).json
    assert "deduplicated" not in client.call("apply_patch", patch=patch).json
    assert files[0].read_bytes() == b"a\r\n" + b"more\r\n" * 3


def test_undo_is_for_ones_own_changes_and_unchanged_files(server, client, other, files):
    a, b, _ = files
    change = client.call("apply_patch", patch=edit(a, "a", "A") + edit(b, "b", "B")).json["change_id"]
    assert other.call("undo_patch", change_id=change).code == "change_not_found"
    assert client.call("undo_patch", change_id="²").code == "change_not_found"
    b.write_bytes(b"the owner's\n")
    assert client.call("undo_patch", change_id=change).code == "file_changed"
    assert a.read_bytes() == b"A\r\n"
    b.write_bytes(b"B\r\n")
    server.configure(read_only=True)
    try:
        assert str(a) in server.run("undo").stdout
    finally:
        server.configure(read_only=False)
    assert (a.read_bytes(), b.read_bytes()) == (b"a\r\n", b"b\r\n")


def test_the_admin_shows_the_diff_as_text_and_undoes(server, client, files):
    change = client.call("apply_patch", patch=edit(files[0], "a", "<script>x</script>")).json["change_id"]
    assert "&lt;script&gt;x" in server.admin.get(f"tools/change/{change}/change/")
    form = server.admin.form("tools/change/") | {"action": "undo", "_selected_action": change}
    assert "is undone" in server.admin.post("tools/change/", form).text
    assert files[0].read_bytes() == b"a\r\n"
    [(subject,)] = server.sql("SELECT subject FROM hermesbridge_auditrecord ORDER BY id DESC LIMIT 1")
    assert subject == str(files[0])


def test_a_full_disk_leaves_every_file_old(server, client, folder, files):
    limit = 8 * 1024 * 1024
    (big := folder / "big").write_bytes(b"first\n" + b"x" * (limit - 100))
    before, process = tree(folder), psutil.Process(server.process.pid)
    patch = edit(files[0], "a", "A") + create(folder / "new" / "file") + edit(big, "first", "y" * 200)
    usual = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
    try:
        reply = client.call("apply_patch", patch=patch, create_dirs=True)
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, usual)
    assert (reply.code, reply.json["retryable"]) == ("write_failed", True)
    assert tree(folder) == before
    assert client.call("apply_patch", patch=patch, create_dirs=True).json["ok"]


def test_a_link_named_in_the_other_normal_form_is_still_a_link(client, folder):
    (folder / "target").write_bytes(b"kept\n")
    (folder / "cafe\u0301").symlink_to(folder / "target")
    reply = client.call("apply_patch", patch=f"*** Begin Patch\n*** Delete File: {folder}/caf\u00e9\n*** End Patch\n")
    assert (folder / "target").read_bytes() == b"kept\n"
    assert "is a link" in reply.message


def test_what_a_client_has_read_outlasts_a_restart(bridge, tmp_path):
    (file := tmp_path / "shop/notes.txt").parent.mkdir()
    file.write_bytes(b"one\n")
    bridge.add_root(file.parent)
    bridge.configure(read_only=False, allow_patch=True)
    client = bridge.start().client()
    client.call("read", paths=["notes.txt"])
    bridge.stop()
    file.write_bytes(b"one\nthe owner's\n")
    bridge.start()
    refusal = client.rest("POST", "tools/write_file", json={"path": "notes.txt", "content": "2", "overwrite": True})
    assert (refusal.json()["error"]["code"], file.read_bytes()) == ("file_changed", b"one\nthe owner's\n")
