"""What the witness keeps of a git that writes reftables is enough to undo it."""

import shutil

import pytest

from tests.tools.undo import test_git_in_use as outside
from tests.tools.undo.test_reftable import COMMIT, INIT, NEWER_GIT, fill, newer_git, view  # noqa: F401

pytestmark = pytest.mark.needs("landlock", "bwrap")


@pytest.mark.parametrize("line", [COMMIT, "git branch -qD idea", "git stash drop -q", f"{INIT} new"])
def test_witnessed_work_on_reftables_is_undone_after_a_gc(sh, line):
    if NEWER_GIT.exists():
        sh.server.add_root(NEWER_GIT.parent, read_only=True)
    fill(sh.folder)
    outside.sh(sh.folder, "git reflog expire --expire=now HEAD")
    before = view(sh.folder)
    reply = sh(f'git() {{ {shutil.which("git")} "$@"; }}; {line}')
    assert reply["exit_code"] == 0, reply
    outside.sh(sh.folder, outside.GC)
    sh.undo(reply)
    assert view(sh.folder) == before
    assert not (sh.folder / "new").exists()
