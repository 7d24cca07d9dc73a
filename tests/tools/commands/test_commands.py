"""exec_command, write_stdin and rules, through a real server."""

import os

import httpx
import pytest

from tests.support.processes import eventually, is_alive, working_in

FAMILY = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    open("up", "w").close()
time.sleep(100)
"""


@pytest.fixture
def go_on(client):
    def go_on(reply, **more):
        return client.call("write_stdin", **{"session_id": reply["session_id"], "yield_time_ms": 30_000} | more).json

    return go_on


@pytest.fixture
def family(python, folder):
    """A running command that ignores SIGTERM, as does the daemon that it has started."""
    reply = python(FAMILY, yield_time_ms=0)
    eventually((folder / "up").exists)
    pids = working_in(folder)
    assert len(pids) >= 2
    return reply, pids


@pytest.mark.needs("landlock", "bwrap")
def test_only_what_a_rule_allows_runs(allow, run, folder, add_root):
    allow("echo hello")
    allow("pwd", exact=True)
    allow("true", root_id=add_root(folder / "inner"))
    assert run("echo  'hello' \"a; b\" '$(c)' '*'") == {
        "ok": True,
        "output": "hello a; b $(c) *\n",
        "exit_code": 0,
        "sandboxed": True,
        "sandbox": "bubblewrap",
    }
    assert run("pwd")["output"] == f"{folder}\n"
    assert run("true", workdir=str(folder / "inner"))["exit_code"] == 0
    for cmd in ("echo hellothere", "echo", "pwd -P", "true", "./echo hello"):
        assert run(cmd)["error"]["code"] == "command_not_allowed", cmd
    for cmd in ('echo hello "$(pwd)"', "echo hello *", "A=1 pwd"):
        assert run(cmd)["error"]["code"] == "shell_syntax", cmd
    refusal = run("echo hello && pwd")["error"]
    assert refusal["code"] == "shell_syntax"
    assert "echo hello …, pwd" in refusal["message"]


def test_the_workdir_is_in_a_writable_root(client, allow, run, top, folder, add_root, tmp_path):
    allow("pwd")
    allow("no-such-program")
    add_root(folder / "frozen", read_only=True)
    assert client.call("exec_command", cmd="pwd").json["output"] == f"{top}\n"
    for workdir, code in ((tmp_path, "outside_roots"), (folder / "frozen", "read_only"), (folder / "x", "not_found")):
        assert run("pwd", workdir=str(workdir))["error"]["code"] == code
    assert run("no-such-program")["error"]["code"] == "program_not_found"


def test_a_command_gets_no_secret_and_its_temporary_folder_goes(allow, run):
    allow("env", sandbox=False)
    reply = run("env")
    assert "dummy-secret" not in reply["output"]
    assert "HERMES" not in reply["output"]
    assert not os.path.exists(dict(line.split("=", 1) for line in reply["output"].splitlines())["TMPDIR"])
    assert (reply["sandboxed"], "note" in reply) == (False, False)


@pytest.mark.parametrize("tty", [False, True])
def test_a_prompt_is_answered_and_the_session_retired(server, python, other, go_on, tty):
    reply = python("import sys; print(sys.stdout.isatty()); sys.exit(len(input('Sure? [y/N] ')))", tty=tty)
    assert reply["output"] == f"{tty}\nSure? [y/N] "
    assert other.call("write_stdin", session_id=reply["session_id"], kill=True).code == "session_not_found"
    done = go_on(reply, session_id=str(reply["session_id"]), chars="typed\n")
    assert (done["exit_code"], done["output"]) == (5, "typed\n" * tty)
    assert go_on(reply)["error"]["code"] == "session_not_found"
    assert not server.sql("SELECT 1 FROM hermesbridge_auditrecord WHERE subject LIKE '%typed%'")


@pytest.mark.parametrize("tty", [False, True])
@pytest.mark.parametrize(("chars", "code"), [("\x03", -2), ("\x04", 0)])
def test_control_keys_work_with_or_without_a_terminal(allow, run, go_on, tty, chars, code):
    allow("sh")
    assert go_on(run("sh -c 'printf \"ready? \"; exec cat'", tty=tty), chars=chars)["exit_code"] == code


def test_ending_an_input_that_has_ended_is_no_error(allow, run, go_on):
    allow("sleep")
    reply = run("sleep 100", yield_time_ms=0)
    assert [go_on(reply, chars="\x04", yield_time_ms=0)["ok"] for _ in range(2)] == [True, True]
    assert go_on(reply, chars="late")["error"]["code"] == "input_closed"
    go_on(reply, kill=True)


def test_much_output_is_cut_and_endless_output_is_bounded(server, client, allow, run, go_on):
    allow("seq")
    allow("yes")
    reply = client.call("exec_command", cmd="seq 1 1000000", max_output_tokens=10**6, yield_time_ms=30_000)
    assert len(reply.text.encode()) <= 64 * 1024
    lines = reply.json["output"].splitlines()
    cut = next(n for n, line in enumerate(lines) if "dropped" in line)
    assert lines[:cut] == [str(n + 1) for n in range(cut)]
    assert [int(line) for line in lines[cut + 1 :]] == list(range(1_000_002 - len(lines) + cut, 1_000_001))
    before = server.megabytes()
    endless = run("yes", yield_time_ms=1500, max_output_tokens=50)
    assert len(endless["output"]) < 300
    assert server.megabytes() < before + 40
    assert go_on(endless, kill=True)["ended_by"] == "kill"


def test_input_that_is_not_read_blocks_nothing(allow, run, go_on):
    allow("sleep")
    reply = run("sleep 100", yield_time_ms=0)
    answers = [go_on(reply, chars="x" * 65_536, yield_time_ms=0) for _ in range(20)]
    assert answers[-1]["error"]["code"] == "busy"
    assert go_on(reply, kill=True)["exit_code"] < 0


def test_kill_ends_the_whole_tree(family, go_on):
    reply, pids = family
    assert go_on(reply, kill=True)["exit_code"] == -9
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize(
    ("statement", "back", "why"),
    [
        ("UPDATE tools_workbenchsettings SET exec_timeout = ?", 300, "timeout"),
        ("UPDATE hermesbridge_bridgesettings SET read_only = ?", 0, "forbidden"),
        ("UPDATE hermesbridge_client SET revoked = ?", 0, "forbidden"),
        ("UPDATE tools_rule SET exact = ?", 0, "forbidden"),
    ],
)
def test_the_timeout_and_a_switch_end_the_whole_tree(server, family, go_on, statement, back, why):
    reply, pids = family
    server.sql(statement, 1)
    try:
        eventually(lambda: not any(map(is_alive, pids)))
    finally:
        server.sql(statement, back)
    assert go_on(reply)["ended_by"] == why


def test_only_a_narrowed_root_ends_a_command(family, go_on, add_root, tmp_path, top):
    reply, _ = family
    add_root(tmp_path, read_only=True)
    assert "session_id" in go_on(reply, yield_time_ms=600)
    add_root(top / "frozen", read_only=True)
    assert go_on(reply)["ended_by"] == "forbidden"


@pytest.mark.parametrize("sandbox", [True, False])
def test_what_a_finished_command_left_running_is_ended(allow, run, folder, sandbox):
    allow("sh", sandbox=sandbox)
    assert run("sh -c 'sleep 100 & exit 3'")["exit_code"] == 3
    assert not working_in(folder)


def test_the_owner_stops_a_command_in_the_admin(server, family, go_on):
    reply, _ = family
    assert "python -S script.py" in server.admin.get(f"tools/process/{reply['session_id']}/change/")
    form = server.admin.form("tools/process/") | {"action": "stop", "_selected_action": reply["session_id"]}
    assert "Stopping" in server.admin.post("tools/process/", form).text
    assert go_on(reply)["ended_by"] == "owner"


def test_running_processes_are_capped(allow, run, go_on):
    allow("sleep")
    replies = [run("sleep 100", yield_time_ms=0) for _ in range(17)]
    assert replies.pop()["error"]["code"] == "too_many_processes"
    assert all(go_on(reply, kill=True)["ended_by"] == "kill" for reply in replies)


def test_a_line_that_a_terminal_would_cut_is_refused(python, go_on):
    reply = python("print(len(input()))", tty=True, yield_time_ms=0)
    assert go_on(reply, chars="é" * 2048 + "\n")["error"]["code"] == "too_large"
    assert go_on(reply, chars="x" * 4095 + "\n")["output"].endswith("4095\n")


def test_a_heredoc_stays_out_of_the_audit_trail(server, run):
    assert run("cat > settings <<EOF\nPASSWORD=private\nEOF")["error"]["code"] == "shell_syntax"
    subjects = server.sql("SELECT subject FROM hermesbridge_auditrecord WHERE subject LIKE 'cat > settings%'")
    assert subjects == [("cat > settings <<EOF …",)]


@pytest.mark.parametrize("route", ["/mcp", "/api/v1/tools/write_stdin"])
def test_a_poll_whose_connection_drops_loses_no_output(server, client, python, go_on, route):
    reply = python("print(input()); input()", yield_time_ms=0)
    body = {"session_id": reply["session_id"], "chars": "kept\n", "yield_time_ms": 30_000}
    if route == "/mcp":
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "write_stdin", "arguments": body}}
    with pytest.raises(httpx.ReadTimeout):
        server.request("POST", route, json=body, headers=client.headers, timeout=httpx.Timeout(30, read=2))
    polls = "SELECT 1 FROM hermesbridge_auditrecord WHERE subject = ?"
    eventually(lambda: server.sql(polls, f"session {reply['session_id']}"))
    done = go_on(reply, chars="\n")
    assert (done["output"], done["exit_code"]) == ("kept\n", 0)
