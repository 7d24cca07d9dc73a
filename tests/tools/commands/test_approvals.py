"""A workbench command waits for the owner, on a real server."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.support.approvals import Asker, call_with_a_prompt, set_up_asking, waiting
from tests.support.processes import eventually

YES = {"action": "accept", "content": {"allow": True}}
_names = count(1)


@pytest.fixture(scope="module")
def served(new_bridge):
    bridge = new_bridge()
    bridge.project = set_up_asking(bridge)
    return bridge.start()


@pytest.fixture
def client(served):
    served.configure(read_only=False, unlisted_commands="ask", notify_command="", exec_timeout=600)
    yield Asker(served, f"asker{next(_names)}")
    served.sql("UPDATE hermesbridge_approval SET state = 'withdrawn' WHERE state = 'waiting'")
    served.sql("DELETE FROM tools_rule")


@pytest.fixture
def trace(served):
    """A file to which a command adds a line each time that it runs."""
    return served.project / f"trace{next(_names)}"


def state_of(bridge, approval_id):
    return bridge.sql("SELECT state FROM hermesbridge_approval WHERE public_id = ?", approval_id)[0][0]


def code_at_end(client, session_id):
    return client.end_of(session_id)["error"]["code"]


def test_a_yes_for_a_while_covers_only_that_client_with_the_same_rights_in_the_same_project(served, client):
    (elsewhere := served.project / client.name / ".git").mkdir(parents=True)
    served.add_rule("echo careful", ask=True)
    (first, _), (_, waiting_too) = client.ask("echo one"), client.ask("echo two")
    assert "1 to 1,440 minutes" in served.run("approve", first, "--for", 0, check=False).stderr
    served.admin.press(served.admin.get(""), "Allow the like for 30 minutes", choice="a-while")
    assert client.end_of(waiting_too)["output"] == "two\n"
    assert client.call("exec_command", cmd="echo three", yield_time_ms=30_000).json["output"] == "three\n"

    client.ask("echo careful")
    client.ask("echo elsewhere", workdir=str(elsewhere.parent))
    Asker(served, f"{client.name}-other").ask("echo other")
    served.sql("UPDATE hermesbridge_approval SET stands_until = asked_at WHERE public_id = ?", first)
    client.ask("echo late")
    assert [each["command"][5:] for each in waiting(served)] == ["careful", "elsewhere", "other", "late"]


def test_the_owner_hears_of_it_reads_it_and_lets_it_run_once(served, client, trace):
    heard, line = served.folder / "heard.json", f"echo ran >> {trace.name}; echo 'a\u202eb\x1b[2K'\necho second"
    served.configure(notify_command=f"/bin/sh -c 'cat > \"$0\"' {heard}")
    reply = client.call("exec_command", cmd=line, yield_time_ms=200).json
    approval_id, session_id = reply["approval"]["approval_id"], reply["session_id"]
    assert "exit_code" not in reply and not trace.exists()

    notice = json.loads(eventually(lambda: heard.exists() and heard.read_text(encoding="utf-8")))
    assert notice.pop("summary").startswith(f"{client.name} asks to run: echo ran")
    url = reply["approval"]["url"]
    assert notice == {"event": "approval_requested", "id": approval_id, "client": client.name, "url": url}
    assert url in (served.folder / "stderr.log").read_text(encoding="utf-8")
    assert "Waiting for your approval: 1." in served.run("status").stdout
    [listed] = waiting(served)
    assert (listed["id"], listed["client"], listed["command"]) == (approval_id, client.name, line)
    shown, page = served.run("approvals").stdout, served.admin.get(url.partition("/admin/")[2])
    assert "a\\u202eb\\u001b[2K'\n  | echo second\n" in shown
    assert ">\\u202e</mark>" in page
    for text in (shown, page, served.logs()):
        assert not re.search("[\x1b\u202e]", text)
    assert all(str(served.project) in text and "sandbox_hosts" in text for text in (shown, page))

    assert client.call("write_stdin", session_id=session_id, chars="y\n").code == "approval_pending"
    assert Asker(served, "stranger").call("write_stdin", session_id=session_id).code == "session_not_found"
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: served.run("approve", approval_id, check=False), range(3)))
    assert sorted(answer.returncode for answer in answers) == [0, 1, 1]
    ended = client.end_of(session_id)
    assert (ended["exit_code"], ended["output"].endswith("second\n")) == (0, True)
    assert "It was answered already. Approved once" in served.admin.press(page, "Approve once", choice="approve")
    assert (trace.read_bytes(), waiting(served)) == (b"ran\n", [])
    assert f"/admin/tools/process/{session_id}/" in served.admin.get(url.partition("/admin/")[2])


def test_an_answer_in_time_ends_the_first_call(served, client):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.call, "exec_command", cmd="echo hello", yield_time_ms=30_000)
        [request] = eventually(lambda: waiting(served))
        assert "Approved once: “echo hello”" in served.run("approve", request["id"]).stdout
        assert (call.result().json["output"], call.result().json["exit_code"]) == ("hello\n", 0)


@pytest.mark.parametrize("line", ["echo one", "echo one | cat"])
def test_always_allows_exactly_that(served, client, line):
    approval_id, session_id = client.ask(line)
    assert f"any client of {served.project}" in served.run("approve", approval_id, "--always").stdout
    assert client.end_of(session_id)["output"] == "one\n"
    assert client.call("exec_command", cmd=line, yield_time_ms=30_000).json["output"] == "one\n"
    for other in (f"{line} two", f"{line}; echo two"):
        assert client.ask(other)


def test_a_line_too_long_for_a_rule_can_be_approved_only_once(served, client):
    approval_id, session_id = client.ask(f"echo {'x' * 1500}")
    assert "Always allow" not in served.admin.panel("needs_you")
    assert "Approve it once" in served.run("approve", approval_id, "--always", check=False).stderr
    served.run("approve", approval_id)
    assert client.end_of(session_id)["exit_code"] == 0


@pytest.mark.needs("landlock")
def test_a_rule_that_asks_and_a_call_for_the_network_are_put_to_the_owner(served, client):
    served.configure(unlisted_commands="refuse")
    served.run("rule", "add", "echo asked")
    served.sql("UPDATE tools_rule SET ask = 1")
    served.run("rule", "add", "echo free")
    client.ask("echo asked")
    approval_id, _ = client.ask("echo free", network=True)
    by_rule, for_network = waiting(served)
    assert ("rule" in by_rule["reason"], "whole network" in " ".join(by_rule["rights"])) == (True, False)
    assert ("network" in for_network["reason"], "whole network" in " ".join(for_network["rights"])) == (True, True)
    served.run("approve", approval_id, "--always")
    assert client.call("exec_command", cmd="echo free", network=True, yield_time_ms=30_000).json["exit_code"] == 0


def test_a_no_and_silence_run_nothing(served, client, trace):
    (denied, first), (unheard, second) = client.ask(f"touch {trace}"), client.ask(f"touch {trace}")
    assert served.run("deny", denied).stdout.startswith("Denied: “touch")
    served.sql("UPDATE hermesbridge_approval SET lapses_at = '2020-01-01' WHERE public_id = ?", unheard)
    assert "Lapsed" in served.run("approve", unheard, check=False).stderr
    assert (code_at_end(client, first), code_at_end(client, second)) == ("approval_denied", "approval_lapsed")
    assert not trace.exists()
    assert served.sql("SELECT id FROM tools_process WHERE id IN (?, ?)", first, second) == []


def test_only_a_few_wait_and_a_client_can_withdraw_its_own(served, client):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: client.call("exec_command", cmd=f"echo {n}", yield_time_ms=0), range(8)))
    assert [reply.code for reply in replies if reply.is_error] == ["too_many_approvals"] * 4
    assert Asker(served, "another").ask("echo mine")
    first = next(reply.json for reply in replies if not reply.is_error)
    assert client.call("write_stdin", session_id=first["session_id"], kill=True).json["ended_by"] == "kill"
    assert state_of(served, first["approval"]["approval_id"]) == "withdrawn"
    assert client.ask("echo more")


@pytest.mark.parametrize("change", ["kill switch", "revoke", "mode", "rights"])
def test_a_change_of_what_is_allowed_withdraws_it(served, client, trace, change):
    approval_id, session_id = client.ask(f"touch {trace}")
    if change == "revoke":
        served.run("client", "revoke", client.name)
    else:
        changes = {"kill switch": {"read_only": True}, "mode": {"unlisted_commands": "refuse"}}
        served.configure(**changes.get(change, {"exec_timeout": 3000}))
    assert "Withdrawn" in served.run("approve", approval_id, check=False).stderr
    served.configure(read_only=False)
    assert (state_of(served, approval_id), trace.exists()) == ("withdrawn", False)
    assert change == "revoke" or code_at_end(client, session_id) == "approval_lapsed"


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_restart_withdraws_it(served, client, trace, ending):
    approval_id, session_id = client.ask(f"touch {trace}")
    getattr(served, ending)()
    assert waiting(served) == []
    assert served.run("approve", approval_id, check=False).returncode == 1
    served.start()
    assert (state_of(served, approval_id), code_at_end(client, session_id)) == ("withdrawn", "approval_lapsed")
    assert not trace.exists()


def test_the_owner_lists_and_stops_a_process_from_the_terminal(served, client):
    served.run("rule", "add", sys.executable, "--no-sandbox")
    cmd = f"{sys.executable} -c 'input()' '\x1b]0;title\x07'"
    session_id = client.call("exec_command", cmd=cmd, yield_time_ms=0).json["session_id"]
    newest = json.loads(served.run("processes", "--json").stdout)[0]
    assert (newest["id"], newest["command"], newest["running"]) == (session_id, cmd, True)
    assert "\\u001b]0;title\\u0007" in served.run("processes").stdout
    assert "has stopped" in served.run("processes", "stop", session_id).stdout
    assert client.end_of(session_id)["ended_by"] == "owner"
    assert "already ended" in served.run("processes", "stop", session_id).stdout


class TestTheClientsOwnPrompt:
    @pytest.fixture
    def trusted(self, served, client):
        return Asker(served, f"trusted{next(_names)}", "--ask-in-client")

    def test_a_yes_counts_once_for_that_client_and_that_call(self, served, trusted, trace):
        call = {"cmd": f"echo ran >> {trace} # \u202e", "yield_time_ms": 30_000}
        question = call_with_a_prompt(trusted, "exec_command", call)
        [form] = question["inputRequests"].values()
        assert f"| echo ran >> {trace} # \\u202e" in form["params"]["message"]
        other = Asker(served, "trusted-too", "--ask-in-client")
        for caller, arguments, state in (
            (other, call, question),
            (trusted, call | {"cmd": "echo other"}, question),
            (trusted, call | {"network": True}, question),
            (trusted, call, question | {"requestState": waiting(served)[0]["id"]}),
        ):
            assert call_with_a_prompt(caller, "exec_command", arguments, state, YES).code == "approval_not_pending"
        assert not trace.exists()
        assert call_with_a_prompt(trusted, "exec_command", call, question, YES).json["exit_code"] == 0
        assert call_with_a_prompt(trusted, "exec_command", call, question, YES).code == "approval_not_pending"
        assert (trace.read_bytes(), waiting(served)) == (b"ran\n", [])

    def test_anything_else_is_a_no(self, served, trusted, trace):
        call = {"cmd": f"touch {trace}"}
        for answer in ({"action": "decline"}, {"action": "cancel"}, {"action": "accept", "content": {"allow": False}}):
            question = call_with_a_prompt(trusted, "exec_command", call)
            assert call_with_a_prompt(trusted, "exec_command", call, question, answer).code == "approval_denied"
        question = call_with_a_prompt(trusted, "exec_command", call)
        served.run("deny", waiting(served)[0]["id"])
        assert call_with_a_prompt(trusted, "exec_command", call, question, YES).code == "approval_denied"
        assert not trace.exists()

    def test_it_is_left_to_the_owner_unless_the_client_may_and_can_show_it(self, served, trusted, trace):
        call = {"cmd": f"touch {trace}", "yield_time_ms": 0}
        assert "approval" in trusted.call("exec_command", **call).json
        assert "approval" in call_with_a_prompt(trusted, "exec_command", call | {"cmd": "true\n" * 40}).json
        question = call_with_a_prompt(trusted, "exec_command", call)
        served.sql("UPDATE hermesbridge_client SET ask_in_client = 0 WHERE name = ?", trusted.name)
        assert "approval" in call_with_a_prompt(trusted, "exec_command", call, question, YES).json
        assert "approval" in call_with_a_prompt(trusted, "exec_command", call).json
        assert (len(waiting(served)), trace.exists()) == (4, False)
