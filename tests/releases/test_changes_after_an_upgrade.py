"""What version 0.1 recorded, left half written or protected is all there after an upgrade."""

import hashlib
import json
from contextlib import closing

import pytest

from tests.releases.recording import Recording
from tests.support.bridge import Bridge, Client
from tests.support.files import put, tree


@pytest.fixture
def old(tmp_path):
    """The data folder of 0.1.1, whose change 1 turned "nine" into "ten" in notes.txt."""
    with closing(Bridge(tmp_path)) as bridge:
        Recording("0.1.1", bridge).restore_files()
        (tmp_path / "project" / "identity-config.json").unlink()
        yield bridge


@pytest.fixture
def project(old):
    return old.folder / "project"


@pytest.fixture
def upgrade(old, dead_url):
    def upgrade():
        old.run("migrate")
        old.configure(hermes_api_url=dead_url, hermes_a2a_url=dead_url)
        return Client(old.start(), "keeper")

    return upgrade


def digest(data):
    return None if data is None else hashlib.sha256(data).hexdigest()


def record_as_then(bridge, token, files, diff, *, folders=(), undo_token=""):
    """Add a change as 0.1 stored one. `files` has each path's old and new content."""
    steps = [{"path": str(path), "before": digest(was), "after": digest(now)} for path, (was, now) in files.items()]
    for step, (was, _) in zip(steps, files.values(), strict=True):
        if was is not None:
            step |= {"size": len(was), "mode": 0o644, "mode_changed": False}
    if kept := b"".join(was or b"" for was, _ in files.values()):
        put(bridge.home / "undo" / token, kept)
    listed = json.dumps([{"path": str(path), "action": "update"} for path in files])
    bridge.sql(
        "INSERT INTO tools_change SELECT NULL, at, client_name, summary, CASE WHEN ? != '' THEN at END, '', ?, ?, 5000,"
        " ?, ?, ?, ?, client_id FROM tools_change WHERE id = 1",
        *(undo_token, token, undo_token, listed, json.dumps(steps), json.dumps(list(map(str, folders))), diff),
    )


def test_its_changes_are_shown_and_undone_together_with_later_ones(old, project, upgrade):
    crlf, wide, made, gone = (project / name for name in ("crlf", "wide", "made/new", "gone"))
    files = {
        crlf: (b"a\r\n-- b\r\nc", b"a\r\n++ B\r\nc"),
        wide: ("é\n".encode("utf-16"), "ü\n".encode("utf-16")),
        made: (None, b"one\n"),
        gone: (b"last\n", None),
    }
    diff = (
        f"--- {crlf}\n+++ {crlf}\n@@ -1,2 +1,2 @@\n a\n--- b\n+++ B\n--- {wide}\n+++ {wide}\n@@ -1,1 +1,1 @@\n-é\n+ü\n"
        f"--- /dev/null\n+++ {made}\n@@ -0,0 +1,1 @@\n+one\n--- {gone}\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-last"
    )
    record_as_then(old, "2" * 16, files, diff, folders=[made.parent])
    # A later change to two of the files, so that only the hunks tell what the first one left.
    record_as_then(old, "3" * 16, {made: (b"one\n", b"two\n")}, f"--- {made}\n+++ {made}\n@@ -1,1 +1,1 @@\n-one\n+two")
    put(crlf, "the owner's"), put(wide, files[wide][1]), put(made, "two\n")

    keeper = upgrade()
    shown = keeper.call("changes", change_id="2").text.split("\n")
    assert {"--- b", "+++ B", "-é", "+ü", "+one", "-last"} <= set(shown)
    assert [file.name for file in (old.home / "undo").iterdir() if not file.name.startswith("store.")] == []

    put(crlf, files[crlf][1])
    keeper.call("edit", paths="made/new", old="two", new="three")
    undone = keeper.call("undo_patch", change_id="1", since=True).json
    was = {file.name: files[file][0] for file in (crlf, wide, gone)}
    assert tree(project) == was | {"notes.txt": "Café at nine\n".encode()}
    keeper.call("undo_patch", change_id=undone["undo_id"])
    assert (made.read_bytes(), wide.read_bytes(), gone.exists()) == (b"three\n", files[wide][1], False)


def test_a_change_that_it_had_undone_is_shown_and_not_undone_again(old, project, upgrade):
    file = put(project / "f", "old\n")
    diff = f"--- {file}\n+++ {file}\n@@ -1,1 +1,1 @@\n-old\n+new"
    record_as_then(old, "2" * 16, {file: (b"old\n", b"new\n")}, diff, undo_token="a" * 16)
    keeper = upgrade()
    shown = keeper.call("changes", change_id="2").text
    assert "(undone)" in shown and shown.endswith(diff.replace(f"{project}/", ""))
    assert keeper.call("undo_patch", change_id="2").code == "already_undone"
    assert keeper.call("undo_patch", change_id="1", since=True).json["change_ids"] == ["1"]
    assert file.read_bytes() == b"old\n"


@pytest.mark.parametrize("recorded_as", ["", "token", "undo_token"])
def test_a_write_that_it_left_unfinished_stands_only_if_it_was_recorded(old, project, upgrade, recorded_as):
    token, new = "b" * 16, digest(b"new\n")
    files = [[f"{project}/kept", True, new], [f"{project}/gone", True, None], [f"{project}/made/added", False, new]]
    fields = {"token": token, "files": files, "folders": [f"{project}/made"], "needs_record": True}
    put(old.home / "undo" / "journal", json.dumps(fields))
    put(project / "kept", "new\n"), put(project / "made/added", "new\n")
    put(project / f".hermesbridge-{token}-0.old", "old\n"), put(project / f".hermesbridge-{token}-1.old", "old\n")
    (project / "notes.txt").unlink()
    if recorded_as:
        old.sql(f"UPDATE tools_change SET {recorded_as} = ?", token)
    upgrade()
    if recorded_as:
        assert tree(project) == {"kept": b"new\n", "made": False, "made/added": b"new\n"}
    else:
        assert tree(project) == {"kept": b"old\n", "gone": b"old\n"}


def test_a_command_that_only_looks_leaves_its_undo_files_alone(old):
    before = tree(old.home / "undo")
    assert "patches" in old.doctor()
    assert tree(old.home / "undo") == before != {}


@pytest.mark.parametrize(
    ("then", "now", "protected"),
    [("private/**/\n!private/open/**/", "private/**\n!private/open/**", [True, False]), ("/", "*", [True, True])],
)
def test_its_patterns_protect_what_they_did(old, project, upgrade, then, now, protected):
    old.sql("UPDATE tools_workbenchsettings SET protected_patterns = ?", then)
    files = [put(project / "private/a"), put(project / "private/open/a")]
    keeper = upgrade()
    assert old.sql("SELECT protected_patterns FROM tools_workbenchsettings") == [(now,)]
    assert ["is protected" in keeper.call("read", paths=str(file)).text for file in files] == protected
