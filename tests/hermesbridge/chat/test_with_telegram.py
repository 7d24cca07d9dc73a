"""The owner answers in Telegram: one real gateway with its real adapter, and a stand-in for the Bot API."""

import json
import re
import shlex
import socket
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from hermesbridge.hermes_plugin.chat_terms import KEY_FILE, ROUTE
from tests.support.approvals import waiting
from tests.support.bridge import Client
from tests.support.confined import Sender, make_repository, set_up
from tests.support.model import call, say, script
from tests.support.processes import PATIENCE, eventually
from tests.support.telegram import Telegram

pytestmark = pytest.mark.needs("bwrap")

OWNER, COLLEAGUE, GROUP = 111, 222, -333


@pytest.fixture(scope="module")
def telegram():
    with closing(Telegram()) as telegram:
        yield telegram


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_repository(tmp_path_factory.mktemp("project").resolve(), **{"app.py": "one\n"})


@pytest.fixture(scope="module")
def hermes(new_hermes, telegram):
    hermes = new_hermes(platforms={"telegram": telegram.platform})
    (hermes.home / ".env").write_text(telegram.dotenv(OWNER, COLLEAGUE), encoding="utf-8")
    return hermes.enable_api()


@pytest.fixture(scope="module")
def bridge(new_bridge, hermes, telegram, project):
    bridge = new_bridge(hermes.home)
    set_up(bridge, hermes, project)
    bridge.configure(unlisted_commands="ask")
    bridge.start()
    hermes.start()
    telegram.wait_for_the_bot()
    pair(bridge, telegram, OWNER)
    yield bridge
    assert not {method for method in telegram.methods if re.match("send(?!Message|ChatAction)", method)}
    assert "DNS-over-HTTPS" not in (hermes.home / "logs" / "gateway.log").read_text(encoding="utf-8")


@pytest.fixture
def codex(bridge, model):
    return Sender(bridge, "codex", model)


def new_code(bridge):
    command = re.search(r"/pair_\w+", bridge.run("chat", "pair").stdout)[0]
    eventually((bridge.home / KEY_FILE).exists, "the server to notice")
    return command


def pair(bridge, telegram, user):
    telegram.reply_to(user, new_code(bridge), "This chat is paired")


def ask(client, telegram, cmd, holding=None):
    """Give the client's reply, and the message in the chat."""
    earlier = len(telegram.sent)
    reply = client.call("exec_command", cmd=cmd, yield_time_ms=0).json
    return reply, telegram.wait_for(holding or cmd, earlier)


def test_a_command_is_approved_during_a_turn_which_hears_nothing_of_it(bridge, codex, telegram, model, hermes, project):
    prompt = script(say("Finished thinking", after="thought"))
    telegram.write(OWNER, prompt)
    model.wait_for(prompt[:8])
    line = "echo *.py *.md '`😀` [a](https://example.com) MEDIA:/etc/hostname' > made.txt"
    reply, request = ask(codex, telegram, line)
    assert request.chat == OWNER and request.quoted[0] == line and "From: codex" in request.quoted[1]
    assert "parse_mode" not in request.fields and json.loads(request.fields["link_preview_options"])["is_disabled"]
    assert datetime.fromisoformat(reply["approval"]["lapses_at"]) > datetime.now(UTC) + timedelta(minutes=20)
    assert not (project / "made.txt").exists()

    telegram.reply_to(OWNER, yes := request.command("yes"), "Approved once")
    eventually((project / "made.txt").exists, "the command to run")
    assert "changed nothing" in telegram.reply_to(OWNER, request.command("no"), "Approved once").text
    model.release("thought")
    telegram.wait_for("Finished thinking")
    assert len(model.turns(prompt[:8])) == 1

    quoted = telegram.message(OWNER, {"id": 4242, "is_bot": True, "first_name": "Hermes"}, request.text)
    telegram.write(OWNER, "What about logs/no_20270104", reply_to_message=quoted)
    model.wait_for("What about logs/no_20270104")
    known = [json.dumps([each.body for each in model.requests]), json.dumps(reply), bridge.logs()]
    known += [file.read_text(errors="replace", encoding="utf-8") for file in hermes.home.glob("logs/*.log")]
    assert not any(yes.removeprefix("/yes_") in text for text in known)


def test_only_that_account_in_that_chat_can_answer(bridge, codex, telegram, project):
    _, request = ask(codex, telegram, "touch never.txt")
    yes, forwarded = request.command("yes"), {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}
    telegram.reply_to(COLLEAGUE, yes, "not paired")
    telegram.reply_to(OWNER, yes, "direct chat", chat=GROUP)
    telegram.reply_to(OWNER, yes, "direct chat", forward_origin=forwarded)
    telegram.reply_to(OWNER, yes, "direct chat", edit_date=2)
    telegram.reply_to(OWNER, "/yes_00000000", "No request")
    sender = {"profile": "default", "platform": "telegram", "chat_id": "111", "user_id": "111", "name": ""}
    body = {"command": {"sender": sender | {"is_direct": True}, "word": "yes", "code": yes.removeprefix("/yes_")}}
    for token in (bridge.home / "tokens").iterdir():
        assert bridge.request("POST", ROUTE, json=body, headers=Client(bridge, token.name).headers).status_code == 404
    assert len(waiting(bridge)) == 1
    telegram.reply_to(OWNER, request.command("no"), "Denied")
    assert not (project / "never.txt").exists()


def test_a_code_pairs_one_direct_chat_and_a_removed_one_cannot_answer(bridge, codex, telegram):
    telegram.reply_to(OWNER, exposed := new_code(bridge), "Nothing was paired", chat=GROUP)
    telegram.reply_to(COLLEAGUE, exposed, "Nothing was paired")
    page = bridge.admin.press(bridge.admin.get("hermesbridge/pairedchat/"), "Pair a chat")
    telegram.reply_to(COLLEAGUE, code := re.search(r"/pair_\w+", page)[0], "This chat is paired")
    telegram.reply_to(OWNER, code, "Nothing was paired")
    ask(codex, telegram, "touch both.txt")

    def requests():
        return {each.chat: each for each in telegram.sent if each.quoted[:1] == ["touch both.txt"]}

    eventually(lambda: len(requests()) == 2, "both chats to be asked")
    telegram.reply_to(COLLEAGUE, requests()[OWNER].command("yes"), "No request")
    number = json.loads(bridge.run("chat", "list", "--json").stdout)[1]["id"]
    bridge.admin.press(bridge.admin.get(f"hermesbridge/pairedchat/{number}/change/"), "Remove")
    telegram.reply_to(COLLEAGUE, requests()[COLLEAGUE].command("yes"), "not paired")
    telegram.reply_to(OWNER, requests()[OWNER].command("no"), "Denied")
    record = bridge.sql("SELECT detail FROM hermesbridge_auditrecord WHERE subject LIKE '%telegram 222%' ORDER BY id")
    assert [re.search("added|removed", detail)[0] for (detail,) in record] == ["added", "removed"]


def test_a_patch_comes_with_its_diff_once_telegram_is_back(codex, telegram, project):
    telegram.is_down = True
    codex.call("write_file", path=str(project / ".envrc"), content="echo entered\n")
    eventually(telegram.refused.is_set, "a send to fail")
    telegram.is_down = False
    telegram.reply_to(OWNER, telegram.wait_for("+echo entered").command("yes"), "Approved once")
    assert (project / ".envrc").read_text(encoding="utf-8") == "echo entered\n"


def test_a_running_command_reaches_a_port_after_a_yes(bridge, codex, telegram):
    bridge.configure(unlisted_commands="sandbox")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        line = f"bash -c 'echo hello >/dev/tcp/127.0.0.1/{port}'"
        _, request = ask(codex, telegram, line, "A request to reach")
        assert request.quoted[0].endswith(f":{port}")
        telegram.reply_to(OWNER, request.command("yes"), "Approved once")
        server.settimeout(PATIENCE)
        with server.accept()[0] as connection:
            assert connection.recv(100) == b"hello\n"
    bridge.configure(unlisted_commands="ask")


def test_a_tasks_tool_is_approved_after_a_restart_and_its_end_is_told(bridge, codex, telegram, hermes):
    heard = bridge.folder / "heard.jsonl"
    listener = [sys.executable, "-c", f"open({str(heard)!r}, 'a').write(input() + '\\n')"]
    bridge.configure(notify_command=shlex.join(listener))
    assert bridge.stop() == 0
    bridge.start()
    prompt = script(call("memory", action="add", target="memory", content="Tabs are good"), say("Noted it."))
    task_id = codex.start(prompt, title="Take a note")
    request = telegram.wait_for("Tabs are good")
    lapses_at = datetime.fromisoformat(waiting(bridge)[0]["lapses_at"])
    assert "Take a note" in request.quoted[1] and lapses_at < datetime.now(UTC) + timedelta(minutes=7)
    bridge.sql("UPDATE a2a_task SET created_at = datetime(created_at, '-61 seconds') WHERE public_id = ?", task_id)
    telegram.reply_to(OWNER, request.command("yes"), "Approved once")
    [told] = telegram.wait_for("A task has ended").quoted
    assert "Take a note" in told and told.endswith("Noted it.")
    assert "Tabs are good" in (hermes.home / "memories" / "MEMORY.md").read_text(encoding="utf-8")

    quick = codex.ask("Hello")["task_id"]
    eventually(lambda: heard.exists() and quick in heard.read_text(encoding="utf-8"), "notify_command")
    events = [json.loads(line) for line in heard.read_text(encoding="utf-8").splitlines()]
    assert {each["id"] for each in events if each["event"] == "task_finished"} == {task_id, quick}
    assert not bridge.sql("SELECT 1 FROM hermesbridge_chatmessage WHERE parts LIKE '%Hello%'")
    assert sum("A task has ended" in each.text for each in telegram.sent) == 1
