"""Two servers: one with the full sandbox, and one whose bubblewrap fails, so that it falls back to Landlock."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.approvals import waiting
from tests.support.bridge import Bridge
from tests.support.files import put

IDENTITY = "[user]\n\tname = Owner\n\temail = owner@example.com\n[init]\n\tdefaultBranch = main\n"


class Shell:
    """A client with one root, `folder`, who types shell lines."""

    def __init__(self, server, folder):
        self.server, self.folder, self.client = server, folder, server.first_client
        self.home, self.is_full = server.folder / "user", server.is_full

    def call(self, cmd, **more):
        asked = {"cmd": cmd, "workdir": str(self.folder), "yield_time_ms": 30_000} | more
        return asked.pop("client", self.client).call("exec_command", **asked).json

    def __call__(self, line, **more):
        """Where only Landlock applies, an unlisted line would be put to the owner, so a rule allows bash there."""
        return self.call(line if self.is_full else shlex.join(["bash", "-c", line]), **more)

    def out(self, line, **more):
        reply = self(line, **more)
        assert reply.get("exit_code") == 0, reply
        return reply["output"]

    def can(self, *lines):
        """Which of these lines succeed."""
        script = "\n".join(f"if ({line}) >/dev/null 2>&1; then echo {n}; fi" for n, line in enumerate(lines))
        return [lines[int(n)] for n in self.out(script).split()]

    def go_on(self, reply, **more):
        return self.client.call("write_stdin", session_id=reply["session_id"], **{"yield_time_ms": 30_000} | more).json

    def answer(self, reply, *words):
        """Answer as the owner what a reply waits for, by default with a yes. Give the command's next reply."""
        verb, *flags = words or ["approve"]
        self.server.run(verb, reply["approval"]["approval_id"], *flags)
        return self.go_on(reply) if "session_id" in reply else None

    def follow(self, line, *answer):
        """Run a line, repeat it with the argument that its note names, and say yes."""
        name, value = re.search(r"Repeat the call with (\w+): (.*?), which asks", self(line)["note"]).groups()
        return self.answer(self(line, yield_time_ms=0, **{name: json.loads(value)}), *answer)

    def asked(self, reply):
        """The request that a reply waits for, as the owner sees it."""
        return next(each for each in waiting(self.server) if each["id"] == reply["approval"]["approval_id"])

    def git(self, *words, at=None):
        """The owner's own git, with no sandbox."""
        done = subprocess.run(["git", *words], cwd=at or self.folder, env=self.server.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def repository(self, at=None, **files):
        at = at or self.folder
        for name, content in ({"README": "text"} | files).items():
            put(at / name, content)
        for words in (["init"], ["add", "-A"], ["commit", "-m", "First"]):
            self.git(*words, at=at)

    def move_to(self, folder):
        """Make this the only root."""
        folder.mkdir(parents=True, exist_ok=True)
        self.server.sql("DELETE FROM tools_root")
        self.server.add_root(folder)
        self.folder = folder


def start(tmp_path_factory, template, *, is_full):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), template)
    tools = bridge.folder / "tools"
    if not is_full:
        put(tools / "bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied'\nexit 1\n").chmod(0o755)
    path = [tools, bridge.folder / "active" / ".venv" / "bin", "/usr/local/bin", "/usr/bin", "/bin", bridge.env["PATH"]]
    bridge.env |= {"PATH": ":".join(map(str, path)), "SHELL": "/bin/true", "API_KEY": "dummy-secret"}
    bridge.env["SSH_AUTH_SOCK"] = str(bridge.folder / "agent")
    bridge.configure(read_only=False, allow_patch=True, allow_exec=True)
    bridge.is_full, bridge.first_client = is_full, bridge.start().client(name="first")
    return bridge


@pytest.fixture(scope="session")
def full_server(tmp_path_factory, template):
    yield (bridge := start(tmp_path_factory, template, is_full=True))
    bridge.close()


@pytest.fixture(scope="session")
def landlock_server(tmp_path_factory, template):
    yield (bridge := start(tmp_path_factory, template, is_full=False))
    bridge.close()


def end_what_other_tests_left(server):
    for (process_id,) in server.sql("SELECT id FROM tools_process WHERE ended_at IS NULL"):
        server.run("processes", "stop", process_id)
    server.sql("UPDATE hermesbridge_approval SET state = 'withdrawn' WHERE state = 'waiting'")


def shell_on(server, tmp_path):
    end_what_other_tests_left(server)
    server.sql("DELETE FROM tools_rule")
    server.sql("DELETE FROM tools_flaggedfile")
    server.sql("DELETE FROM tools_remoterule")
    server.configure(unlisted_hosts="ask")
    server.configure(unlisted_commands="sandbox", sandbox_hosts="", sandbox_megabytes=4096, exec_timeout=300)
    put(server.folder / "user" / ".gitconfig", IDENTITY)
    if not server.is_full:
        server.add_rule("bash -c")
    shell = Shell(server, None)
    shell.move_to(tmp_path / "project")
    return shell


@pytest.fixture
def sh(full_server, tmp_path):
    return shell_on(full_server, tmp_path)


@pytest.fixture
def fallback(landlock_server, tmp_path):
    return shell_on(landlock_server, tmp_path)


@pytest.fixture(params=["sh", "fallback"])
def either(request, template):
    return request.getfixturevalue(request.param)
