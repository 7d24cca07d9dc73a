"""From `setup` to `rollback` with Windows's Python. `make test-windows` runs it under Wine."""

import json
import os
import subprocess
import sys
from unittest import mock

import django
import pytest
from django.core.management import call_command

from tests.support.processes import CHECKOUT, eventually

PATIENCE = 300
"""Seconds. On a busy machine, Python takes over a minute to start under Wine."""
CART = "# Café\r\ndef total():\r\n    return 2\r\n".encode()
BUILD = b"open('out.txt', 'w').write('built')\r\nopen('notes.txt', 'a').write('more')\r\nprint('Done', chr(0x2713))\r\n"
SETTINGS = b'\xef\xbb\xbf{\r\n  "preferences": {"sidebarMode": "chat"}\r\n}\r\n'


class Machine:
    """A user whose name has a space and an accent, with one project and Claude Desktop as a package."""

    def __init__(self, user):
        local, self.project = user / "AppData/Local", user / "my shop"
        self.data = local / "hermesbridge"
        self.claude = local / "Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude/claude_desktop_config.json"
        self.cursor = user / ".cursor/mcp.json"
        files = {"src/cart.py": CART, "build.py": BUILD, "notes.txt": b"Notes\r\n", ".env": b"KEY=secret\r\n"}
        for path, data in {
            **{self.project / name: data for name, data in files.items()},
            self.claude: SETTINGS,
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        system = ["PATH", "PATHEXT", "SYSTEMROOT", "COMSPEC", "TEMP", "TMP"]
        system += [name for name in os.environ if name.startswith("WINE")]
        homes = {"USERPROFILE": user, "LOCALAPPDATA": local, "APPDATA": user / "AppData/Roaming"}
        homes["HERMESBRIDGE_HOME"] = self.data
        self.env = {name: os.environ[name] for name in system} | {name: str(path) for name, path in homes.items()}

    def set_up(self):
        command = [sys.executable, CHECKOUT / "manage.py", "setup", "--yes"]
        done = subprocess.run(command, cwd=self.project, env=self.env, input=b"", capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.decode(errors="replace")


class Claude:
    """Starts the entry in Claude Desktop's file, as that program would, and calls tools through it."""

    def __init__(self, machine):
        entry = json.loads(machine.claude.read_bytes())["mcpServers"]["hermesbridge"]
        self.relay = subprocess.Popen(
            [entry["command"], *entry["args"]],
            env=machine.env | entry["env"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
        # On a busy machine the server may need longer than the relay waits for it.
        eventually(lambda: "did not listen" not in str(self.send("initialize", **hello)), "the server", PATIENCE)

    def send(self, method, **params):
        self.relay.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
        self.relay.stdin.write(b"\r\n")
        self.relay.stdin.flush()
        return json.loads(self.relay.stdout.readline())

    def ask(self, method, **params):
        answer = self.send(method, **params)
        assert "result" in answer, answer
        return answer["result"]

    def text(self, tool, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)["content"][0]["text"]

    def call(self, tool, **arguments):
        return json.loads(self.text(tool, **arguments))

    def end_of(self, reply):
        """Poll a command, and give its last reply with all of its output."""
        output = reply.get("output", "")
        while "session_id" in reply:
            reply = self.call("write_stdin", session_id=reply["session_id"])
            output += reply.get("output", "")
        return reply | {"output": output}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    assert sys.platform == "win32", "Run this with `make test-windows`."
    machine = Machine(tmp_path_factory.mktemp("users") / "José Doe")
    # The owner's other commands run in this process, since each start of Django takes seconds under Wine.
    with mock.patch.dict(os.environ, machine.env | {"DJANGO_SETTINGS_MODULE": "hermesbridge.settings"}, clear=True):
        django.setup()
        call_command("config", "set", "port", "0")
        machine.said = machine.set_up()
        yield machine
        call_command("stop")
    logs = "".join(path.read_text(encoding="utf-8", errors="replace") for path in machine.data.glob("logs/*"))
    assert "Traceback" not in logs, logs


@pytest.fixture(scope="module")
def claude(machine):
    claude = Claude(machine)
    yield claude
    claude.relay.communicate(timeout=PATIENCE)
    assert claude.relay.returncode == 0


def test_setup_finds_claude_desktops_package_and_its_relay_starts_the_server(machine, claude):
    assert "Programs: Claude Desktop" in machine.said and ", 0 failed." in machine.said, machine.said
    assert {"read", "find", "apply_patch", "exec_command"} <= {
        each["name"] for each in claude.ask("tools/list")["tools"]
    }


def test_doctor_reaches_the_server(claude, capsys):
    call_command("doctor", "--json")
    status = {check["name"]: check["status"] for check in json.loads(capsys.readouterr().out)["checks"]}
    assert [status[name] for name in ("port", "mcp_handshake", "registration:claude-desktop")] == ["ok"] * 3


def test_it_reads_and_finds_inside_the_project_alone(machine, claude):
    for path in ("src/cart.py", "SRC\\Cart.py", str(machine.project / "src/cart.py")):
        assert claude.text("read", paths=[path], end_line=2) == "1\t# Café\n2\tdef total():"
    assert claude.text("find", text="café").endswith("cart.py:1: # Café")
    for path in (
        ".env",
        ".ENV",
        ".env.",
        ".env::$DATA",
        str(machine.claude),
        "..\\AppData\\Local\\hermesbridge\\secret_key",
    ):
        assert claude.call("read", paths=[path])["ok"] is False


def test_a_patch_keeps_the_line_ends_and_is_undone(machine, claude):
    patch = "--- a/src/cart.py\n+++ b/src/cart.py\n@@ -2,2 +2,2 @@\n def total():\n-    return 2\n+    return 3\n"
    applied = claude.call("apply_patch", patch=patch)
    assert (machine.project / "src/cart.py").read_bytes() == CART.replace(b"2", b"3"), applied
    undone = claude.call("undo_patch", change_id=applied["change_id"])
    assert (machine.project / "src/cart.py").read_bytes() == CART, undone


def test_a_command_waits_for_the_owner_and_what_it_wrote_is_undone(machine, claude):
    built, notes = machine.project / "out.txt", machine.project / "notes.txt"
    assert "Any cmd.exe line" in claude.call("workspace")["commands"]
    asked = claude.call("exec_command", cmd="python build.py", yield_time_ms=0)
    assert "approval" in asked and not built.exists(), asked
    call_command("approve", str(asked["approval"]["approval_id"]))

    ended = claude.end_of(asked)
    assert (ended.get("exit_code"), ended["output"].strip()) == (0, "Done ✓"), ended
    assert len(ended["files"]) == 2 and (built.read_bytes(), notes.read_bytes()) == (b"built", b"Notes\r\nmore")
    call_command("undo", str(ended["change_id"]), "--path", str(machine.project))
    assert not built.exists() and notes.read_bytes() == b"Notes\r\n"


def test_an_approved_line_runs_in_the_shell(machine, claude):
    joined = machine.project / "joined file.txt"
    upper = 'python -c "import sys; print(sys.stdin.read().strip().upper())"'
    line = f'echo one| {upper} > "joined file.txt" && type "joined file.txt"'
    asked = claude.call("exec_command", cmd=line, yield_time_ms=0)
    assert "approval" in asked and not joined.exists(), asked
    call_command("approve", str(asked["approval"]["approval_id"]))

    ended = claude.end_of(asked)
    assert (ended.get("exit_code"), ended["output"].strip(), joined.read_bytes()) == (0, "ONE", b"ONE\r\n"), ended
    call_command("undo", str(ended["change_id"]), "--path", str(machine.project))
    assert not joined.exists()
    assert claude.call("exec_command", cmd="dir\ndir")["error"]["code"] == "shell_syntax"


def test_a_rule_allows_its_words_and_no_line_that_goes_on(machine, claude):
    call_command("rule", "add", "python -c")
    ran = claude.end_of(claude.call("exec_command", cmd=r"python -c 'import sys; print(sys.argv[1])' C:\a\%OS%"))
    assert ran["output"].strip() == r"C:\a\%OS%", ran
    asked = claude.call("exec_command", cmd="python -c pass && echo more", yield_time_ms=0)
    assert "approval" in asked, asked
    assert claude.call("write_stdin", session_id=asked["session_id"], kill=True)["ended_by"] == "kill"
    call_command("rule", "remove", "python -c")


def test_connect_adds_a_program_and_rollback_restores_every_byte(machine, claude):
    call_command("connect", "cursor")
    assert json.loads(machine.cursor.read_bytes())["mcpServers"]["hermesbridge"]["command"] == sys.executable
    call_command("rollback", "--apply")
    assert machine.claude.read_bytes() == SETTINGS and not machine.cursor.parent.exists()
    assert claude.call("read", paths=["notes.txt"])["error"]["code"] == "client_not_found"
