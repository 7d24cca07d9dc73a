"""Undo on a real server, around real commands in the sandbox."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.bridge import Bridge
from tests.support.files import put
from tests.support.processes import eventually
from tests.tools.changes.trees import exactly, git, repository

pytestmark = pytest.mark.needs("landlock", "bwrap")

RENAME = """*** Begin Patch
*** Update File: shop/decoder.py
*** Move to: shop/reading.py
@@
-import re
+import re  # Renamed.
*** End Patch
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, template):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), template)
    put(bridge.folder / "user" / ".gitconfig", "[user]\n\tname = Owner\n\temail = owner@example.com\n")
    bridge.configure(read_only=False, allow_patch=True, allow_exec=True, unlisted_commands="sandbox")
    bridge.coder = bridge.start().client(name="coder")
    yield bridge
    bridge.close()


@pytest.fixture
def project(server, tmp_path):
    """A repository with Python's own `json` as its source, an ignored folder, a secret and an untracked file."""
    folder = tmp_path / "project"
    shutil.copytree(Path(json.__file__).parent, folder / "shop", ignore=shutil.ignore_patterns("__pycache__"))
    put(folder / ".gitignore", ".venv/\n.env\n")
    put(folder / "assets/logo.png", bytes(range(256)))
    put(folder / "assets/deep/build.sh", "#!/bin/sh\n").chmod(0o755)
    (folder / "assets/latest").symlink_to("logo.png")
    repository(folder)
    put(folder / "assets/untracked.txt", "Only here.\r\n")
    put(folder / ".env", "KEY=dummy-secret\n")
    server.sql("DELETE FROM tools_root")
    server.add_root(folder)
    return folder


@pytest.fixture
def run(server, project):
    def run(line):
        reply = server.coder.call("exec_command", cmd=line, workdir=str(project), yield_time_ms=30_000).json
        assert (reply.get("exit_code"), reply.get("sandbox")) == (0, "bubblewrap"), reply
        return reply

    return run


def working_files(project):
    return {path: held for path, held in exactly(project).items() if not path.startswith((".git/", ".ruff", ".venv"))}


def test_a_rename_a_formatter_a_deletion_and_a_commit_go_back_in_one_call(server, project, run):
    (project / ".venv/bin").mkdir(parents=True)
    shutil.copy(Path(sys.executable).with_name("ruff"), project / ".venv/bin")
    call, before = server.coder.call, working_files(project)
    history = git(project, "log", "--all", "--format=%H"), git(project, "status", "--porcelain")

    renamed = call("apply_patch", patch=RENAME, workdir=str(project)).json
    formatted = run(".venv/bin/ruff format shop")
    assert {"path": "shop/reading.py", "action": "update"} in formatted["files"]
    assert "change_id" not in run("git diff --stat && .venv/bin/ruff format --check shop")
    deleted = run("rm -rf assets")
    assert {file["action"] for file in deleted["files"]} == {"delete"}
    committed = run("git add -A && git commit -m Tidy")
    assert committed["files"] == [{"path": ".git", "action": "update"}]
    commit, after = git(project, "rev-parse", "HEAD").strip(), working_files(project)
    assert git(project, "status", "--porcelain") == ""

    alone = call("undo_patch", change_id=renamed["change_id"])
    assert alone.code == "file_changed" and f"change {formatted['change_id']}" in alone.message.lower()
    assert "-Only here." in call("changes", change_id=renamed["change_id"], since=True).text
    undone = call("undo_patch", change_id=renamed["change_id"], since=True).json
    assert undone.get("change_ids") == [each["change_id"] for each in (renamed, formatted, deleted, committed)], undone
    assert working_files(project) == before
    assert (git(project, "log", "--all", "--format=%H"), git(project, "status", "--porcelain")) == history
    assert git(project, "cat-file", "-t", commit) == "commit\n"
    git(project, "fsck", "--strict")

    server.run("undo", undone["undo_id"])
    assert (working_files(project), git(project, "rev-parse", "HEAD").strip()) == (after, commit)
    assert git(project, "status", "--porcelain") == ""


def test_history_that_a_line_destroyed_comes_back(server, project, run):
    assert "change_id" not in run("true")
    before = exactly(project)
    wiped = run("rm -rf .git/objects .git/refs .git/HEAD .git/index .git/logs shop")
    assert not (project / ".git/objects").exists()
    assert server.coder.call("undo_patch", change_id=wiped["change_id"]).json["ok"]
    assert exactly(project) == before


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_command_that_the_servers_end_cut_short_leaves_its_change(server, project, ending):
    (project / ".git/hooks").mkdir()
    before = exactly(project)
    line = "rm -r assets && echo half > shop/tool.py && touch reached && sleep 600"
    assert "session_id" in server.coder.call("exec_command", cmd=line, workdir=str(project), yield_time_ms=250).json
    eventually((project / "reached").exists)
    getattr(server, ending)()
    listed = server.start().coder.call("changes").json
    newest = listed["changes"][0]
    assert (newest["label"], listed["project"]) == (line, str(project))
    assert "note" not in newest
    assert server.coder.call("undo_patch", change_id=newest["change_id"]).json["ok"]
    assert exactly(project) == before
