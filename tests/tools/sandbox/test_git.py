"""Git works in the sandbox, and nothing can be left there for the owner's git to run."""

import os
import time

import pytest

from tests.support.files import put
from tests.support.processes import eventually

pytestmark = pytest.mark.needs("landlock", "bwrap")

EVERYDAY = """set -e
echo more >> README; git stash -u; git stash pop; git add -A; git commit -m "$(cat <<'EOF'
Second

With a body.
EOF
)"
git checkout -b topic HEAD~1; echo new > new; git add -A; git commit -m Third; git rebase @{-1}
test -z "$(git status --porcelain)"
"""


def test_everyday_git_works_and_never_commits_a_mask(sh):
    sh.repository(**{"tracked.key": "committed"})
    for name in (".env", "tracked.key"):
        put(sh.folder / name, "dummy-secret")
    reply = sh(EVERYDAY + "git worktree add tree -b side; git -C tree commit --allow-empty -m Side; cat tracked.key")
    assert (reply["exit_code"], reply["output"][-9:]) == (0, "committed"), reply
    assert "reverted" not in reply["note"]
    assert sh.can("git worktree remove tree", "git add -f .env", "git commit -am Mask") == ["git worktree remove tree"]
    assert sh.git("log", "--format=%s") == "Third\nSecond\nFirst\n"
    assert sh.git("diff", "--name-only", "HEAD~2", "HEAD") == "README\nnew\n"
    assert sh.git("status", "--porcelain", "tracked.key", ".env") == " M tracked.key\n?? .env\n"
    assert sh.git("log", "-1", "--format=%s", "side") == "Side\n"
    sh.repository(**{".ssh/config": "committed"})
    assert sh.out("git status --porcelain") == ""


def test_hooks_and_configuration_are_read_only_unless_a_rule_says_otherwise(sh):
    sh.repository(**{"shared.conf": "", "hooks/README": ""})
    sh.git("config", "include.path", "../shared.conf")
    sh.git("config", "core.hooksPath", "hooks")
    writes = [f"echo >> {path}" for path in (".git/config", ".git/hooks/pre-commit", "shared.conf")]
    assert sh.can(*writes, "mv .git old", "mv .git/hooks .git/old", "git log -1 --output=.git/config") == []
    sh.answer(sh("echo planted >> hooks/pre-push"), "deny")
    assert not (sh.folder / "hooks/pre-push").exists()
    for path in ("shared.conf", "hooks/pre-push"):
        assert sh.client.call("write_file", path=path, content="x", overwrite=True).code == "protected_path"
    running = sh("sleep 100", yield_time_ms=0)
    assert sh.follow("git config core.editor nano")["exit_code"] == 0
    assert sh.go_on(running, kill=True)["ended_by"] == "kill"
    assert sh.git("config", "core.editor") == "nano\n"


def test_a_rule_for_git_is_confined_too(sh):
    sh.repository()
    put(sh.folder / ".env", "dummy-secret")
    sh.server.configure(unlisted_commands="refuse")
    sh.server.add_rule("git")
    reply = sh("git diff --no-index /dev/null .env")
    assert ("dummy-secret" in reply["output"], "secrets: true" in reply["note"]) == (False, True)
    assert "Git's hooks" in sh("git log -1 --output=.git/config")["note"]


def test_patches_cannot_make_a_folder_that_git_takes_for_a_repository(sh):
    def add(*names):
        patch = "".join(f"*** Add File: pkg/{name}\n+text\n" for name in names)
        return sh.client.call("apply_patch", patch=f"*** Begin Patch\n{patch}*** End Patch", create_dirs=True)

    assert add("config", "HEAD", "objects/keep", "refs/keep").code == "protected_path"
    assert add("config", "HEAD", "objects/keep").json["ok"]
    assert [add(name).code for name in ("refs/keep", "commondir")] == ["protected_path"] * 2


def test_a_roots_repository_is_read_only_even_if_a_command_made_it(sh):
    sh.out("git init . && git config user.name Mine")
    note = sh("echo > .git/hooks/pre-commit")["note"]
    assert "Git's hooks" in note


PLANT = """
evil() { mkdir -p $1/objects $1/refs; echo 'ref: refs/heads/main' > $1/HEAD; printf "$CONFIG" > $1/config; }
git log -1 --output=.git/config --format="tformat:$(printf "$CONFIG")"
printf '#!/bin/sh\\ntouch %s' $MARK > hook; chmod +x hook; cp hook .git/hooks/pre-commit
git init -q nested; git -C nested commit -q --allow-empty -m x; git add nested 2>/dev/null
git -C nested config user.name Kept; cp hook nested/.git/hooks/pre-commit; printf "$CONFIG" >> nested/.git/config
evil pkg; echo 'worktree = .' >> pkg/config
evil .ssh/hidden; mkdir pointing; echo 'gitdir: ../.ssh/hidden' > pointing/.git
evil closed/.git; chmod 111 closed
git init -q linked; rm -r linked/.git/hooks; mkdir own; cp hook own/pre-commit; ln -s ../../own linked/.git/hooks
evil .git/other; echo other > .git/commondir
"""


def test_what_is_planted_for_the_owners_git_is_reverted_and_reported(either, tmp_path):
    either.repository()
    before, mark = (either.folder / ".git/config").read_bytes(), tmp_path / "mark"
    config = f"[core]\\nrepositoryformatversion = 0\\nbare = false\\nfsmonitor = touch {mark}; false\\n"
    reply = either(f"MARK={mark} CONFIG='{config}'{PLANT}")
    assert "nested/.git/config" in reply["note"], reply
    assert not (either.folder / ".git/commondir").exists()
    for place in (".", "nested", "pointing", "closed", "linked"):
        either.git("status", at=either.folder / place)
        either.git("commit", "--allow-empty", "-m", "Mine", at=either.folder / place)
    assert b"fsmonitor" not in (either.folder / "pkg/config").read_bytes()
    assert not mark.exists()
    assert (either.folder / ".git/config").read_bytes() == before
    assert either.git("config", "user.name", at=either.folder / "nested") == "Kept\n"
    assert "so it was set aside" in either.server.admin.get("")
    either.out("rm -rf nested linked")


def test_what_a_killed_server_could_not_check_is_reverted_by_the_next(sh):
    port = sh.server.url.rpartition(":")[2]
    sh.repository()
    sh("touch ~/old; git init new; git -C new config core.fsmonitor planted; touch up; sleep 100", yield_time_ms=0)
    eventually((sh.folder / "up").exists)
    sh.server.kill()
    assert "planted" in sh.git("config", "--list", at=sh.folder / "new")
    sh.server.start(port)
    assert "planted" not in sh.git("config", "--list", at=sh.folder / "new")
    assert sh.server.sql("SELECT path, reverted FROM tools_flaggedfile") == [(f"{sh.folder}/new/.git/config", True)]
    eventually(lambda: not list((sh.server.home / "sandbox").iterdir()), "the private folders to go")

    sh("touch again; sleep 100", yield_time_ms=0)
    eventually((sh.folder / "again").exists)
    sh.server.kill()
    [guard] = sh.server.home.glob("sandbox/guard-*")
    os.utime(guard, (time.time() - 3600,) * 2)
    sh.git("config", "core.editor", "nano")  # The owner's own change, an hour after the command.
    sh.server.start(port)
    assert sh.git("config", "core.editor") == "nano\n"


def test_the_owners_own_changes_outlast_a_running_command_that_plants_one_just_after(sh):
    sh.repository()
    planting = "touch up; read; git config core.fsmonitor planted"
    reply = sh(planting, yield_time_ms=0)
    eventually((sh.folder / "up").exists)
    hook = put(sh.folder / ".git/hooks/pre-push", "mine")
    sh.git("remote", "add", "origin", "git@example.com:shop.git")
    assert "Git's hooks" in sh.go_on(reply, chars="\n")["note"]
    assert "fsmonitor" not in sh.git("config", "--list")
    assert (sh.git("remote"), hook.read_bytes()) == ("origin\n", b"mine")


def test_a_worktree_and_a_root_below_the_top_work_and_see_nothing_beside_them(sh, fallback, tmp_path):
    main = tmp_path / "main"
    sh.repository(main, **{"web/README": "text", "api/app": "committed", ".gitignore": "*.log"})
    sh.git("worktree", "add", "-b", "work", tmp_path / "tree", at=main)
    for name in ("api/app", "api/private"):
        put(main / name, "dummy-secret")
    for root, branch in ((main / "web", "topic"), (tmp_path / "tree", "other")):
        sh.move_to(root)
        sh.out("touch a.log\n" + EVERYDAY.replace("topic", branch))
        assert sh.git("diff", "--name-only", "--relative", "HEAD~2", "HEAD") == "README\nnew\n"
        assert sh.git("diff", "--shortstat", "HEAD~2", "HEAD").startswith(" 2 files")
        writes = [f"echo >> {main}/{name}" for name in ("api/app", "new", ".git/config", ".git/hooks/pre-commit")]
        assert sh.can(f"grep -r dummy-secret {main}/api", *writes) == []
    assert sh.git("status", "--porcelain", at=main) == " M api/app\n?? api/private\n"
    fallback.move_to(main / "web")
    assert f'folders: ["{main}"]' in fallback("git log")["note"]

    sh.move_to(tmp_path / "stranger")
    for target in (".git", ".git/worktrees/tree"):
        put(sh.folder / ".git", f"gitdir: {main}/{target}\n")
        assert sh.can("git log", f"cat {main}/.git/HEAD") == []


@pytest.mark.parametrize("root", [".", "web"])
def test_history_can_be_brought_back(sh, root):
    sh.repository(top := sh.folder)
    sh.move_to(top / root)
    reply = sh(f"rm -rf {top}/.git")
    assert not (top / ".git" / "objects").exists()
    assert sh.client.call("undo_patch", change_id=reply["change_id"]).json["ok"]
    assert sh.git("log", "--format=%s") == "First\n"
