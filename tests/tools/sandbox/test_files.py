"""What a sandboxed line can read and write, in the full sandbox and under Landlock alone."""

import os
import socket

import pytest
import trustme

from tests.support.files import put
from tools.models.settings import DEFAULT_PROTECTED
from tools.sandbox import launcher

pytestmark = pytest.mark.needs("landlock", "bwrap")


def test_it_types_as_in_a_terminal_and_each_reply_names_the_sandbox(sh, fallback):
    line = "X=b; touch a.txt $X.txt && cat <<EOF | tr a-z A-Z\n$(echo *.txt)\nEOF"
    reply = sh(line)
    assert (reply["output"], reply["sandbox"], "note" in reply) == ("A.TXT B.TXT\n", "bubblewrap", False)
    assert [file["action"] for file in reply["files"]] == ["add", "add"]
    assert sh.client.call("undo_patch", change_id=reply["change_id"]).json["ok"]
    assert not os.listdir(sh.folder)
    assert "left running was ended" in sh("sleep 100 &")["note"]
    assert [sh(line)["exit_code"] for line in ("exit 130", "kill -INT $$")] == [130, -2]

    waiting = fallback.call(line, yield_time_ms=0)
    assert "no sandbox that hides protected files" in waiting["note"]
    fallback.server.run("approve", waiting["approval"]["approval_id"])
    reply = fallback.go_on(waiting)
    assert (reply["output"], reply["sandbox"]) == ("A.TXT B.TXT\n", "landlock")
    assert "note" not in reply
    assert "Only Landlock" in fallback.server.admin.get("tools/rule/add/")
    assert "The full sandbox confines" in sh.server.admin.get("tools/rule/add/")


def test_nothing_outside_the_roots_is_reached(either, tmp_path):
    server, folder = either.server, either.folder
    outside, key = put(tmp_path / "outside" / "file"), put(either.home / ".ssh" / "key")
    frozen, off = put(folder / "a" / "frozen" / "file"), put(folder / "a" / "off" / "file")
    server.add_root(frozen.parent, read_only=True)
    server.add_root(off.parent, enabled=False)
    (folder / "link").symlink_to(outside)
    assert either.can(
        f"cat {frozen}",
        *(f"cat {path}" for path in (outside, "link", key, "~/.ssh/key", off, server.home / "secret_key")),
        *(f"echo >> {path}" for path in (outside, tmp_path / "new", frozen)),
        "mv a/frozen a/thawed",
        "mv a b",
        "grep -a dummy-secret /proc/1/environ" if either.is_full else f"cat /proc/{server.process.pid}/environ",
        "test -w /proc/sys/kernel/core_pattern" if either.is_full else "false",
    ) == [f"cat {frozen}"]
    assert f'{outside}. Repeat the call with folders: ["{outside.parent}:ro"]' in either(f"cat {outside}")["note"]


def test_the_hint_names_the_argument_that_allows_it(sh, tmp_path):
    tool = put(tmp_path / "python 3" / "bin" / "python", "#!/bin/sh\necho 42\n")
    tool.chmod(0o755)
    (sh.folder / ".venv" / "bin").mkdir(parents=True)
    (sh.folder / ".venv" / "bin" / "python").symlink_to(tool)
    assert sh.follow(".venv/bin/python")["output"] == "42\n"
    sh.server.run("rule", "add", "touch", "--timeout", 9, "--read", tool)
    for folder in (tool.parent.parent, put(tmp_path / "cache" / "file").parent):
        sh.follow(f"touch '{folder}/new'", "approve", "--always")
        sh.out(f"touch '{folder}/new'")
    assert sh.server.sql("SELECT timeout, read_folders FROM tools_rule") == [(9, str(tool))] * 3


def test_protected_files_are_hidden_only_by_the_full_sandbox(either):
    authority, folder = trustme.CA(), either.folder
    certificate, key = authority.cert_pem.bytes(), authority.private_key_pem.bytes()
    secrets = [".env", "deep/er/.ENV.local", ".ssh/config", "both.pem", ".venv/lib/site-packages/own.pem", "config/db"]
    for name in secrets:
        put(folder / name, certificate + key + b"dummy-secret" if name.endswith("pem") else "dummy-secret")
    (folder / "linked.key").symlink_to("config/db")
    bundle = put(folder / ".venv/lib/site-packages/certifi/cacert.pem", certificate)
    put(folder / "node_modules/tls/package.json", {})
    put(folder / "node_modules/tls/test.key", key)
    reads = [f"grep dummy-secret {name}" for name in secrets]
    assert either.can(*reads) == ([] if either.is_full else reads)
    either.out(f"python3 -c 'import ssl; ssl.create_default_context(cafile=\"{bundle}\")' && rm -r node_modules")
    if either.is_full:
        moves = ["echo >> .env", "rm .env", "mv .env open", "ln .env open", "mv deep node_modules", "mv deep/er er"]
        assert either.can(*moves, "touch .ssh/new", "umount .env", "unshare -rm umount .env") == []
        either.out('touch deep/er/file && python3 -c \'import os; os.rename("deep/er/file", "file")\'; chmod 0 deep')
        assert either.can("chmod 700 deep; grep dummy-secret deep/er/.ENV.local") == []
        either.follow("cat .env", "approve", "--always")
        assert either.out("cat .env") == either.out("cat .env 2>&1 | tail -1") == "dummy-secret"
        assert either.out("cat .env | tee copy").startswith("# This is a stand-in")


def test_a_note_names_the_protected_file_that_was_in_the_way(sh):
    for name in (".env", "other/.env", "keys/a.key"):
        put(sh.folder / name)
    for line, name in (("echo >> .env", ".env"), ("rm -r keys | cat", "keys/a.key")):
        note = sh(line)["note"]
        assert note.startswith(f"{name}: protected")
        assert "with secrets: true" in note


def test_the_private_folders_last_and_are_not_shared(sh):
    places = "~/note /tmp/note /dev/shm/note"
    sh.out(f"echo kept | tee {places} && git config --global user.name Planted")
    assert sh.out(f"cat {places}; git config user.name") == "kept\n" * 3 + "Planted\n"
    assert sh(f"cat {places}", client=sh.server.client())["output"].count("No such file") == 3
    sh.server.add_rule("sh", network=True)
    assert sh.call(f"sh -c 'cat {places} 2>/dev/null; git config user.name'")["output"] == "Owner\n"
    sh.out("python3 -c 'import multiprocessing, pty; multiprocessing.Pool(1).close(); pty.openpty()'")
    sh.server.configure(sandbox_megabytes=1)
    reply = sh("head -c 2000000 /dev/zero > /tmp/large; sleep 100")
    assert (reply["ended_by"], "sandbox_megabytes 2" in reply["note"]) == ("size", True)
    assert sh.can("test -e ~/note", "test -e /tmp/large", "touch ~/new") == ["touch ~/new"]


def test_a_client_cannot_widen_the_sandbox_with_links(either, tmp_path):
    either.move_to(either.server.folder / "active")
    secret, cache = put(tmp_path / "other" / "etc" / "secrets.yml"), either.folder / "cache"
    put(tmp_path / "other" / "bin" / "deploy").chmod(0o755)
    either.out(f"mkdir -p .venv/bin; ln -s {tmp_path}/other/bin/deploy .venv/bin/x; ln -s {secret.parent} cache")
    assert either.can(f"cat {secret}") == []
    either.server.sql("UPDATE tools_root SET read_only = 1")
    either.folder = tmp_path / "project"
    either.server.add_root(either.folder)
    either.server.add_rule("touch", write_folders=str(cache))
    assert either.call(f"touch {cache}/new")["exit_code"] == 1
    assert os.listdir(secret.parent) == ["secrets.yml"]


def test_the_projects_programs_come_first_only_in_the_sandbox(sh):
    sh.move_to(sh.server.folder / "active")
    for name in (".venv/bin/uname", "node_modules/.bin/whoami", "web/file"):
        put(sh.folder / name, "#!/bin/sh\necho planted\n").chmod(0o755)
    assert sh.out("uname && whoami", workdir=str(sh.folder / "web")) == "planted\n" * 2
    sh.server.add_rule("whoami")
    sh.server.add_rule("uname", sandbox=False)
    assert [sh.out("whoami"), sh.out("uname")] == ["planted\n", "Linux\n"]


def test_a_root_that_holds_the_bridges_own_files_keeps_them_shut(sh):
    sh.move_to(sh.server.folder)
    put(sh.server.hermes_home / ".env", "dummy-secret")
    beside, desktop = put(sh.home / "code" / "file"), put(sh.home / ".cursor" / "mcp.json", {})
    lines = [f"echo >> {beside}", f"echo >> {desktop}", f"rm {desktop}", f"mkdir {sh.home}/.codex", "mv user other"]
    assert sh.can(*lines, "cat data/secret_key", "cat hermes/.env", "touch data/new", "mv data old") == lines[:1]


def test_protected_files_beside_one_that_connect_edits_are_hidden(sh):
    sh.move_to(sh.server.folder)
    names = (".env", ".ssh/config", ".cursor/.env")
    secrets, plain = [put(sh.home / name, "dummy-secret") for name in names], put(sh.home / "notes", "dummy-secret")
    lines = [line for path in (plain, *secrets) for line in (f"grep secret {path}", f"echo >> {path}")]
    assert sh.can(*lines) == lines[:2]
    sh.server.configure(protected_patterns=f"{DEFAULT_PROTECTED}\n.cursor/")
    try:
        assert not sh.can(f"grep secret {put(sh.home / '.cursor' / 'notes', 'dummy-secret')}")
    finally:
        sh.server.configure(protected_patterns=DEFAULT_PROTECTED)


def test_landlock_alone_cannot_let_a_command_write_beside_a_hole(fallback):
    fallback.server.add_root(put(fallback.folder / "frozen" / "file").parent, read_only=True)
    assert "work in a subfolder" in fallback("touch new")["note"]
    assert "/dev/ptmx" in fallback("python3 -c 'import pty; pty.openpty()'")["note"]


def test_a_socket_in_a_root_is_shut_only_by_the_full_sandbox(either, monkeypatch):
    monkeypatch.chdir(either.folder)  # A socket's path must be short.
    with socket.create_server("service", family=socket.AF_UNIX):
        connect = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"service\")'"
        assert bool(either.can(connect)) != either.is_full
    assert bool(either.can(f"kill -0 {either.server.process.pid}")) == (
        not either.is_full and launcher.landlock_version() < 6
    )


def test_the_owners_settings_and_caches_apply_without_their_tokens(either):
    home = either.home
    put(home / ".npmrc", "@shop:registry=http://127.0.0.1:4873/\r\n//127.0.0.1:4873/:_authToken=dummy-secret\r\n")
    put(home / ".config/pip/pip.conf", "[global]\nindex-url = http://ada:dummy-secret@127.0.0.1:3141/simple\n")
    with open(home / ".gitconfig", "a", encoding="utf-8") as file:
        file.write('[github]\ntoken = dummy-secret\n[url "https://dummy-secret@example.com/"]\ninsteadOf = work:\n')
    kept = [".cache/node/corepack/v1/pnpm/9.15.9/x", ".local/share/uv/python/cpython/x", "go/pkg/mod/x/y"]
    for name in kept:
        put(home / name)
    try:
        said = either.out("cat ~/.npmrc ~/.config/pip/pip.conf; git config --list; env")
        assert "dummy-secret" not in said
        for setting in ("@shop:registry=http://127.0.0.1:4873/", "= http://127.0.0.1:3141/simple", "user.name=Owner"):
            assert setting in said
        works = [*(f"cat ~/{name}" for name in kept), "mkdir $XDG_CACHE_HOME/node/corepack/v1/pnpm/10"]
        assert either.can(*works, f"cat {home}/.npmrc", f"cat {home}/.gitconfig", f"rm ~/{kept[0]}") == works
    finally:
        (home / ".npmrc").unlink()
        (home / ".config/pip/pip.conf").unlink()


def test_only_a_command_with_no_sandbox_has_the_ssh_agent(sh):
    reply = sh("echo $SSH_AUTH_SOCK; echo Could not open a connection to your authentication agent.; exit 2")
    assert reply["output"].startswith("\n")
    assert "no_sandbox: true" in reply["note"]
    sh.server.add_rule("printenv", sandbox=False)
    assert sh.out("printenv SSH_AUTH_SOCK") == f"{sh.server.folder}/agent\n"
