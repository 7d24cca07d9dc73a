"""Everyday git works in the sandbox unasked. A remote that needs the owner's access is one question."""

import base64
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import loopback, registries
from tests.support.files import put

pytestmark = pytest.mark.needs("landlock", "bwrap", "git")


@pytest.fixture
def remote(sh, tmp_path):
    """A bare repository outside the roots, which has the project's main and feat."""
    sh.repository()
    sh.git("clone", "--bare", ".", str(bare := tmp_path / "remote.git"))
    sh.git("branch", "feat", at=bare)
    return bare


def unasked(sh, line):
    reply = sh(line)
    assert (reply.get("exit_code"), "approval" in reply, reply.get("note")) == (0, False, None), reply
    return reply


def test_tracking_renaming_and_adding_a_remote_work_and_can_be_undone(sh, remote):
    sh.git("remote", "add", "-f", "origin", str(remote))
    before = (sh.folder / ".git/config").read_bytes()
    running = sh("read; echo >> .git/config", yield_time_ms=0)
    reply = unasked(sh, "git switch feat && git branch -m feat work && git remote add fork git@example.com:me/shop.git")
    assert sh.git("rev-parse", "--abbrev-ref", "work@{upstream}") == "origin/feat\n"
    assert sh.git("remote") == "fork\norigin\n"
    assert sh.go_on(running, chars="\n")["exit_code"] == 1
    assert sh.client.call("undo_patch", change_id=reply["change_id"]).json["ok"]
    assert (sh.folder / ".git/config").read_bytes() == before

    section = "printf '[Remote \"origin\"]\\nurl = /x\\n' | cat .git/config - > .git/config.lock"
    harmful = [
        *("git remote set-url origin /x", "git remote set-url --add origin /x", "git remote set-url --push origin /x"),
        *("git remote remove origin", "git remote add x ext::sh", "git remote add --mirror=fetch x /x"),
        *("git config branch.main.remote /x", "git config core.pager x", "git config user.email x"),
        *("git config branch.main.remote x", "git config branch.main.remote later"),
        f"{section} && mv .git/config.lock .git/config",
    ]
    assert sh.can(*harmful) == []
    assert (sh.folder / ".git/config").read_bytes() == before + b'[remote "x"]\n\turl = /x\n'
    unasked(sh, "rm .git/config.lock; git remote set-url x /y && git remote rename x y && git remote remove y")
    assert (sh.folder / ".git/config").read_bytes() == before


def test_switching_branches_switches_tracked_secrets_and_hooks_too(sh):
    files = {".env.test": "A=1\n", "tools/hooks/post-merge": "#!/bin/sh\n", ".githooks/pre-push": "one"}
    sh.repository(**files)
    sh.git("switch", "-c", "other")
    for name in (".env.test", ".githooks/pre-push"):
        put(sh.folder / name, "B=2\n")
    sh.git("commit", "-am", "Other")
    sh.git("switch", "main")
    sh.git("config", "core.hooksPath", ".githooks")
    reply = unasked(sh, "git switch other")
    assert (sh.git("status", "--porcelain"), (sh.folder / ".githooks/pre-push").read_text()) == ("", "B=2\n")
    sh.server.run("undo", reply["change_id"])
    assert (sh.git("status", "--porcelain"), (sh.folder / ".env.test").read_text()) == ("", "A=1\n")

    sh.git("config", "core.hooksPath", "tools/hooks")
    sh.answer(sh("echo planted >> tools/hooks/post-merge; git status"), "deny")
    put(sh.folder / ".env.test", "A=dummy-secret\n")
    assert "dummy-secret" not in sh.out("git diff; cat .env.test")
    assert sh.git("status", "--porcelain") == " M .env.test\n"


def test_a_hook_finds_the_tools_that_pre_commit_installed_for_the_owner(sh, tmp_path):
    tools = tmp_path / "tools"
    put(tools / "check", "#!/bin/sh\necho checked; ! ls ~/.cache/pre-commit/patch* $(dirname $0)/../patch*\n").chmod(
        0o755
    )
    hook = {"id": "check", "name": "check", "entry": "check", "language": "script", "verbose": True}
    sh.repository(tools, **{".pre-commit-hooks.yaml": [hook]})
    used = {"repo": str(tools), "rev": sh.git("rev-parse", "HEAD", at=tools).strip(), "hooks": [{"id": "check"}]}
    sh.repository(**{".pre-commit-config.yaml": {"repos": [used]}})
    install = [Path(sys.prefix).resolve() / "bin/python", "-m", "pre_commit", "install", "--install-hooks"]
    subprocess.run(install, cwd=sh.folder, env=sh.server.env, check=True, capture_output=True)
    (sh.server.folder / "tools").mkdir(exist_ok=True)
    (sh.server.folder / "tools/pre-commit").symlink_to(Path(sys.executable).with_name("pre-commit"))
    put(sh.home / ".cache/pre-commit/patch1", "dummy-secret")
    assert "checked" in unasked(sh, "echo more >> README && git commit -am More")["output"]


def test_a_push_to_a_folder_is_one_question_and_its_hooks_stay_in_the_sandbox(sh, remote, tmp_path):
    put(sh.folder / ".git/hooks/pre-push", f"#!/bin/sh\necho hook; touch {tmp_path}/escaped; true\n").chmod(0o755)
    reply = sh(f"git remote add origin {remote} && git switch -qc work && git push -u origin work 2>&1 | tail -5")
    assert sh.asked(reply)["command"] == f"git push {remote}"
    done = sh.answer(reply, "approve", "--always")
    assert ("hook" in done["output"], (tmp_path / "escaped").exists()) == (True, False)
    assert sh.git("rev-parse", "--abbrev-ref", "@{upstream}") == "origin/work\n"
    unasked(sh, "git commit -q --allow-empty -m Two && git push && git pull")
    assert sh.git("log", "-1", "--format=%s", "work", at=remote) == "Two\n"

    sh.git("clone", "--bare", ".", str(other := tmp_path / "other.git"))
    sh.git("remote", "set-url", "origin", str(other))
    denied = sh.answer(sh("git push origin main:new"), "deny")
    assert (denied["exit_code"], "said no" in denied["note"], sh.git("branch", "--list", "new", at=other)) == (
        128,
        True,
        "",
    )
    assert f"git push {remote}" in sh.server.run("rule", "list").stdout
    sh.server.run("rule", "remove", f"git push {remote}")
    assert sh.server.sql("SELECT * FROM tools_remoterule") == []


def test_each_line_that_pushes_has_its_own_question_also_from_a_worktree(sh, remote):
    sh.git("remote", "add", "origin", str(remote))
    sh.git("config", "credential.helper", "store")
    sh.git("worktree", "add", "tree")
    first, second = sh("cd tree && git push origin tree"), sh("git push origin :feat")
    assert sh.answer(first)["exit_code"] == 0
    assert sh.answer(second, "deny")["exit_code"] == 128
    assert sh.git("branch", at=remote).split() == ["feat", "*", "main", "tree"]


def test_a_remote_inside_the_root_needs_no_question(sh):
    sh.repository()
    sh.out("git init -q --bare inner.git && git remote add origin inner.git")
    unasked(sh, "git push -u origin main && git fetch")


def test_ssh_runs_outside_with_the_owners_agent_and_a_yes_to_fetch_is_none_to_push(sh, remote, tmp_path):
    script = f'#!/bin/sh\necho "$SSH_AUTH_SOCK $*" > {tmp_path}/called; echo Welcome >&2; shift 5; exec sh -c "$1"\n'
    put(tmp_path / "ssh", script).chmod(0o755)
    sh.git("config", "--global", "core.sshCommand", str(tmp_path / "ssh"))
    address = f"ssh://git@example.com:2222{remote}"
    reply = sh(f"git clone {address} copy && cd copy && git push origin main:new")
    assert sh.asked(reply)["command"] == f"git fetch {address}"
    pushing = sh.answer(reply)
    assert ("Welcome" in pushing["output"], sh.asked(pushing)["command"]) == (True, f"git push {address}")
    assert sh.answer(pushing)["exit_code"] == 0
    assert sh.git("branch", "--list", "new", at=remote) == "  new\n"
    called = f"{sh.server.env['SSH_AUTH_SOCK']} -o SendEnv=GIT_PROTOCOL -p 2222 git@example.com git-receive-pack"
    assert (tmp_path / "called").read_text().startswith(called)
    assert "no_sandbox" in sh("git ls-remote \"example.com:x';id'\"")["output"]


class GitHost(loopback.Server):
    """Git's own HTTP backend at 127.0.0.2, behind a password."""

    def __init__(self, folder, tls):
        self.folder = folder
        super().__init__(GitRequest, tls=tls)

    def server_bind(self):
        self.socket.bind(("127.0.0.2", 0))
        self.server_port = self.socket.getsockname()[1]


class GitRequest(loopback.Handler):
    def do_GET(self):
        body = self.read_body()
        if self.path.startswith("/remote/"):
            return self.send_json(301, {}, Location=self.path.replace("/remote/", "/remote.git/"))
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'owner:dummy-secret').decode()}":
            return self.send_json(401, {}, **{"WWW-Authenticate": 'Basic realm="git"'})
        path, _, query = self.path.partition("?")
        variables = {"GIT_PROJECT_ROOT": str(self.server.folder), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "owner"}
        variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        variables |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "PATH": os.environ["PATH"]}
        variables["GIT_PROTOCOL"] = self.headers.get("Git-Protocol", "")
        said = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True).stdout
        self.wfile.write(b"HTTP/1.0 200 OK\r\nSet-Cookie: session=dummy-secret\r\n" + said)

    do_POST = do_GET


def test_over_https_the_owners_password_is_used_and_never_seen(sh, remote):
    with closing(GitHost(remote.parent, registries.certified(sh.home))) as server:
        server.start()
        site = f"127.0.0.2:{server.server_port}"
        put(sh.home / ".git-credentials", f"https://owner:dummy-secret@{site}\n")
        sh.git("config", "--global", "credential.helper", "store")
        sh.git("config", "--global", f"http.https://{site}/.sslCAInfo", str(sh.home / "authority.pem"))
        sh.git("remote", "add", "origin", f"https://{site}/remote")
        sh.server.configure(sandbox_hosts=site)
        fetched = sh.answer(sh("git fetch"))
        assert (fetched["exit_code"], "origin/feat" in fetched["output"]) == (0, True)
        traced = (
            "export GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0; git commit -q --allow-empty -m Two && git push origin main"
        )
        pushed = sh.answer(sh(traced))
        (sh.home / ".git-credentials").unlink()
        assert "no password that works" in sh.answer(sh("git fetch"))["note"]
    assert sh.git("log", "-1", "--format=%s", "main", at=remote) == "Two\n"
    assert [word for word in ("dummy-secret", "ZHVtbXktc2VjcmV0", "200 OK") if word in pushed["output"]] == ["200 OK"]
