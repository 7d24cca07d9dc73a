"""`workspace`, and where relative paths start."""

import asyncio
import shutil
from dataclasses import replace

import pytest

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from tests.support.files import put, tree
from tools.access import roots


@pytest.fixture
def second(tmp_path, project):
    put(tmp_path / "second/src/which", "second\n"), put(project / "which", "first\n")
    roots.approve(str(tmp_path / "second"), read_only=False)
    return tmp_path / "second"


@pytest.fixture
def started_in(writer):
    """Call as a relay does that follows this folder."""

    def call(folder, tool, **arguments):
        return asyncio.run(calls.call(replace(clients.active()[writer.client.pk], cwd=str(folder)), tool, arguments))

    return call


def test_it_lists_the_roots_and_what_may_be_done(writer, project, second):
    roots.approve(str(second), read_only=True)
    reply = writer("workspace")
    assert reply["roots"] == [
        {"path": str(project), "writable": True, "default": True},
        {"path": str(second), "writable": False, "default": False},
    ]
    assert (reply["path"], reply["branch"], reply["instructions"]) == (str(project), None, "")
    assert "allow_exec" in reply["commands"]
    config.change({"allow_exec": "true", "unlisted_commands": "ask"})
    assert "owner is asked" in writer("workspace")["commands"]
    config.change({"read_only": "true"})
    assert not writer("workspace")["roots"][0]["writable"]
    roots.grant(writer.client, [roots.named(str(second))])
    assert str(project) not in str(writer("workspace"))
    assert writer.refusal("workspace", path=str(project)).code == "outside_roots"
    assert writer.refusal("workspace", path="nowhere").code == "not_found"


def test_it_gives_the_branch_and_the_instructions_down_to_the_folder(writer, project, write, tmp_path):
    write(".git/HEAD", "ref: refs/heads/fix/cart\n"), put(tmp_path / "AGENTS.md", "outside")
    write("AGENTS.md", "Use tabs, é.\r\n".encode("utf-16")), write("CLAUDE.md", "@AGENTS.md")
    write("web/CLAUDE.md", "Run npm test."), write("web/src/a.ts")
    reply = writer("workspace")
    assert (reply["branch"], reply["instructions"]) == ("fix/cart", "Use tabs, é.\n")
    reply = writer("workspace", path="web/src/a.ts")
    assert reply["instruction_files"] == [str(project / "AGENTS.md"), str(project / "web/CLAUDE.md")]
    assert reply["instructions"].index("Use tabs") < reply["instructions"].index("Run npm test")
    write("tree/.git", "gitdir: ../.git/worktrees/tree\n"), write(".git/worktrees/tree/HEAD", "ab" * 20)
    assert writer("workspace", path="tree")["branch"] == "(detached at abababababab)"


def test_instructions_are_bounded_and_confined(writer, project, write, tmp_path):
    for secret in (put(tmp_path / "secret", "hidden"), write(".env", "hidden")):
        (project / "AGENTS.md").symlink_to(secret)
        assert writer("workspace")["instructions"] == ""
        (project / "AGENTS.md").unlink()
    write("AGENTS.md", "1234567\n" * 10_000)
    text = writer("workspace")["instructions"]
    assert len(text) < 33_000
    assert text.endswith("from start_line=4097.]")


def test_workdir_is_where_a_writing_tools_paths_start(writer, project, second, tmp_path):
    writer("write_file", path="new", content="a\n", workdir=str(second))
    writer("edit", paths="new", old="a", new="b", workdir=str(second))
    writer("apply_patch", patch="--- a/new\n+++ b/new\n@@\n-b\n+c\n", workdir="../second")
    assert ((second / "new").read_bytes(), list(tree(project))) == (b"c\n", ["which"])
    assert "deduplicated" not in writer("write_file", path="new", content="a\n")
    for workdir, code in [(tmp_path, "outside_roots"), ("typo", "not_found"), ("which", "invalid_path")]:
        assert writer.refusal("write_file", path="x", content="", workdir=str(workdir)).code == code


def test_the_folder_that_a_relay_started_in_is_the_default_and_opens_nothing(
    writer, started_in, project, second, tmp_path
):
    assert started_in(second / "src", "read", paths="which") == "1\tsecond"
    started_in(second, "write_file", path="new", content="", workdir="src")
    assert (second / "src/new").exists()
    reply = started_in(second / "src", "workspace")
    assert ([root["default"] for root in reply["roots"]], reply["path"]) == ([False, True], str(second / "src"))
    put(tmp_path / "which", "outside"), put(second / ".ssh/which", "protected")
    for elsewhere in (tmp_path, second / ".ssh", "src"):
        assert started_in(elsewhere, "read", paths="which") == "1\tfirst"

    root = roots.named(str(second))
    root.enabled = False
    root.save()
    with pytest.raises(BridgeError, match="turned off"):
        started_in(second, "write_file", path="strayed", content="")
    roots.approve(str(second), read_only=False)
    roots.grant(writer.client, [roots.named(str(project))])
    assert started_in(second / "src", "read", paths="which") == "1\tfirst"


def test_a_root_that_is_away_is_not_made_anew(writer, project):
    shutil.rmtree(project)
    patch = "--- /dev/null\n+++ src/new.py\n@@\n+x\n"
    for refusal in (
        writer.refusal("write_file", path="src/new.py", content="x"),
        writer.refusal("write_file", path=str(project), content="x"),
        writer.refusal("apply_patch", patch=patch, create_dirs=True),
        writer.refusal("apply_patch", patch=patch, create_dirs=True, dry_run=True),
    ):
        assert refusal.code == "root_missing"
    assert not project.exists()
    assert writer("workspace")["roots"][0]["missing"]
