"""The A2A server with real Hermes behind it."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.a2a import Caller, OfficialClient, assembled, message, said, sdk_program, state_of
from tests.support.delegating import at_rest
from tests.support.model import call, drip, fail, say, script
from tests.support.processes import eventually, free_port, is_alive

PORT = free_port()


@pytest.fixture(scope="module")
def served(new_bridge, shared_hermes):
    bridge = new_bridge(shared_hermes.home)
    bridge.configure(a2a_server_enabled=True, read_only=False)
    yield bridge.start(PORT)
    bridge.close()
    assert "Traceback" not in bridge.logs()


@pytest.fixture(scope="module")
def caller(served):
    return Caller(served.client("--allow", "delegate", "--unconfined"))


@pytest.fixture(scope="module")
def official(tmp_path_factory, served, caller):
    with sdk_program("client", tmp_path_factory.mktemp("sdk")) as process:
        yield OfficialClient(process, served.url, {"Authorization": caller.headers["Authorization"]})


def asking(question):
    return script(say(f"[INPUT_REQUIRED] {question}"))


def until_text(events, text):
    """The events so far, once they add up to this text."""
    seen = []
    while assembled(seen) != text:
        seen.append(next(events))
    return seen


def test_hermes_reads_a_file_that_the_official_client_sent(official, model, monkeypatch):
    def read_it(request):
        return [call("read_file", path=re.search(r"^- (\S+)", request.prompt, re.MULTILINE)[1])]

    monkeypatch.setattr(model, "improvise", read_it)
    file = {"raw": base64.b64encode("Row 17 is naïve.".encode()).decode(), "mediaType": "text/plain"}
    [answer] = official.call("send_message", streaming=False, message=message("", parts=[file]))
    assert "Row 17 is naïve." in said(answer["task"]["artifacts"][0])


def test_the_official_client_sends_gets_and_lists(official, model):
    first, second = script(say("Noted.")), script(say("Teal."))
    [answer] = official.call("send_message", streaming=False, message=message(first))
    task = answer["task"]
    assert (state_of(task), said(task["artifacts"][0])) == ("COMPLETED", "Noted.")
    assert official.call("get_task", id=task["id"]) == task
    events = official.call("send_message", message=message(second, contextId=task["contextId"]))
    assert assembled(events) == "Teal."
    assert model.turns(second)[0].history == [("user", first), ("assistant", "Noted.")]
    listed = official.call("list_tasks", contextId=task["contextId"])
    assert [each["id"] for each in listed["tasks"]] == [events[0]["task"]["id"], task["id"]]
    assert official.call("cancel_task", id=task["id"]) == {"raised": "TaskNotCancelableError"}
    assert official.call("subscribe", id=task["id"]) == {"raised": "UnsupportedOperationError"}
    assert official.call("get_task", id="none") == {"raised": "TaskNotFoundError"}


def test_a_dropped_stream_is_collected_after_a_restart(served, official, model):
    prompt = script(drip("Half ", "done.", after="restart"))
    events = official.call("send_message", until="Half", message=message(prompt))
    task_id = events[0]["task"]["id"]
    served.kill()
    served.start(PORT)
    [rejoined] = official.call("subscribe", until="task", id=task_id)
    assert state_of(rejoined["task"]) == "WORKING"
    with ThreadPoolExecutor() as pool:
        subscribed = "SELECT 1 FROM hermesbridge_auditrecord WHERE tool = 'a2a.SubscribeToTask' AND subject = ?"
        following = pool.submit(official.call, "subscribe", id=task_id)
        eventually(lambda: len(served.sql(subscribed, task_id)) == 2)
        model.release("restart")
        assert assembled(following.result()) == "Half done."
    assert state_of(official.call("get_task", id=task_id)) == "COMPLETED"
    assert len(model.turns(prompt)) == 1


def test_a_cancel_stops_the_running_command(tmp_path, official, caller):
    pid_file = tmp_path / "pid"
    prompt = script(call("terminal", command=f"echo $$ > {pid_file}; exec sleep 300"))
    immediately = {"returnImmediately": True}
    [answer] = official.call("send_message", streaming=False, message=message(prompt), configuration=immediately)
    assert state_of(answer["task"]) in ("SUBMITTED", "WORKING")
    task_id = answer["task"]["id"]
    pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text(encoding="utf-8").strip()))
    assert "Using terminal." in str(official.call("subscribe", until="Using terminal.", id=task_id))
    assert caller.error("SendMessage", message=message("more", taskId=task_id)) == -32004
    assert state_of(official.call("cancel_task", id=task_id)) == "CANCELED"
    eventually(lambda: not is_alive(pid), "the command to stop")


def test_a_caller_hears_that_hermes_waits_for_approval(tmp_path, caller):
    prompt = script(call("terminal", command=f"rm -rf {tmp_path}/nothing"))
    with caller.stream("SendStreamingMessage", message=message(prompt)) as events:
        update = next(event for event in events if "approve a command" in str(event))["statusUpdate"]
        assert state_of(update) == "WORKING"
        caller.call("CancelTask", id=update["taskId"])
        *_, last = events
    assert state_of(last["statusUpdate"]) == "CANCELED"


def test_subscribers_get_the_same_events_and_may_leave(caller, official, model):
    prompt = script(drip("One\u2028", "two.", after="many"))
    with ExitStack() as open_streams:
        with caller.stream("SendStreamingMessage", message=message(prompt)) as sender:
            early = until_text(sender, "One\u2028")
        task_id = early[0]["task"]["id"]
        streams = [open_streams.enter_context(caller.stream("SubscribeToTask", id=task_id)) for _ in range(30)]
        openings = [next(stream) for stream in streams]
        model.release("many")
        rest = [list(stream) for stream in streams]
    assert all(events == rest[0] for events in rest)
    assert assembled([openings[0], *rest[0]]) == "One\u2028two."
    assert rest[0][-2]["artifactUpdate"]["lastChunk"]
    assert state_of(rest[0][-1]["statusUpdate"]) == "COMPLETED"
    for event in [*early, openings[0], *rest[0]]:
        assert official.strictly("StreamResponse", event).keys() == event.keys()


def test_text_before_a_tool_gives_way_to_the_result(caller):
    prompt = script(call("todo") | {"first": "Let me look."}, say("Nothing to do."))
    with caller.stream("SendStreamingMessage", message=message(prompt)) as events:
        assert assembled(events) == "Nothing to do."


def test_answers_to_questions_continue_one_task(caller, official, model):
    task = caller.send(asking("Which colour?"))
    assert (state_of(task), said(task["status"]["message"])) == ("INPUT_REQUIRED", "Which colour?")
    assert caller.error("SendMessage", message=message("a", taskId=task["id"], contextId="other")) == -32602
    with caller.stream("SendStreamingMessage", message=message(asking("Which shade?"), taskId=task["id"])) as events:
        *_, last = events
    assert (last["statusUpdate"]["taskId"], state_of(last["statusUpdate"])) == (task["id"], "INPUT_REQUIRED")

    answer = script(say("Painted."))
    with caller.stream("SubscribeToTask", id=task["id"]) as events:
        assert state_of(next(events)["task"]) == "INPUT_REQUIRED"
        done = caller.send(answer, taskId=task["id"])
        assert assembled(events) == "Painted."
    assert (done["id"], done["contextId"], state_of(done)) == (task["id"], task["contextId"], "COMPLETED")
    assert [said(each) for each in done["history"]] == ["Which colour?", "Which shade?", "Painted."]
    assert len(model.turns(answer)[0].history) == 4
    assert caller.call("GetTask", id=task["id"], historyLength=1)["history"] == done["history"][-1:]
    assert "history" not in caller.call("GetTask", id=task["id"], historyLength=0)
    assert caller.call("ListTasks", contextId=task["contextId"])["totalSize"] == 1
    assert caller.error("SendMessage", message=message("more", taskId=task["id"])) == -32004
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", done["status"]["timestamp"])
    assert official.strictly("Task", done)["history"] == done["history"]


def test_the_owners_answer_continues_the_callers_task(caller):
    task, admin = caller.send(asking("Which colour?")), caller.bridge.admin
    [(pk,)] = caller.bridge.sql("SELECT id FROM a2a_task WHERE public_id = ?", task["id"])
    with caller.stream("SubscribeToTask", id=task["id"]) as events:
        next(events)
        admin.press(admin.get(f"a2a/task/{pk}/change/"), "Send the answer", message=script(say("Painted.")))
        assert assembled(events) == "Painted."
    assert state_of(caller.call("GetTask", id=task["id"])) == "COMPLETED"


def test_a_question_can_be_cancelled(caller):
    task = caller.send(asking("Sure?"))
    with caller.stream("SubscribeToTask", id=task["id"]) as events:
        next(events)
        assert state_of(caller.call("CancelTask", id=task["id"])) == "CANCELED"
        assert [state_of(event["statusUpdate"]) for event in events] == ["CANCELED"]
    assert caller.error("SendMessage", message=message("yes", taskId=task["id"])) == -32004
    for state, total in (("CANCELED", 1), ("INPUT_REQUIRED", 0)):
        assert caller.call("ListTasks", contextId=task["contextId"], status=f"TASK_STATE_{state}")["totalSize"] == total


def test_only_the_header_deduplicates(caller, model):
    prompt, key = asking("Really?"), {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(10) as pool:
        [task_id] = {task["id"] for task in pool.map(lambda _: caller.send(prompt, headers=key), range(10))}
    assert len(model.turns(prompt)) == 1
    assert caller.error("SendMessage", key, message=message("another")) == -32602
    assert caller.error("SendMessage", key, message=message(prompt, taskId=task_id)) == -32602
    assert caller.send(prompt)["id"] != task_id
    answer = script(say("Done."))
    for _ in range(2):
        assert state_of(caller.send(answer, taskId=task_id, headers={"Idempotency-Key": "answer"})) == "COMPLETED"
    assert len(model.turns(answer)) == 1


def test_lists_are_filtered_paged_and_private(served, caller):
    parts = [{"text": "Sum"}, {"data": {"é": [1, 2]}, "mediaType": "application/json"}]
    tasks = [caller.send("", parts=parts, contextId="paged"), caller.send(script(fail(401)), contextId="paged")]
    tasks.append(caller.send("last", contextId="paged"))
    assert said(tasks[0]["artifacts"][0]) == 'echo: Sum\n{"é": [1, 2]}'
    ids = [task["id"] for task in reversed(tasks)]

    def listed(**params):
        return caller.call("ListTasks", contextId="paged", **params)

    first = listed(pageSize=2)
    second = listed(pageSize=2, pageToken=first["nextPageToken"], includeArtifacts=True)
    assert [task["id"] for task in first["tasks"] + second["tasks"]] == ids
    assert (first["totalSize"], first["pageSize"], second["nextPageToken"]) == (3, 2, "")
    assert ("artifacts" in first["tasks"][0], "artifacts" in second["tasks"][0]) == (False, True)
    assert [task["id"] for task in listed(status="TASK_STATE_FAILED")["tasks"]] == [ids[1]]
    assert listed(statusTimestampAfter=tasks[1]["status"]["timestamp"])["totalSize"] == 2

    stranger = Caller(served.client("--allow", "delegate"))
    assert stranger.call("ListTasks", contextId="paged")["tasks"] == []
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert stranger.error(method, id=ids[0]) == -32001
    assert stranger.error("SendMessage", message=message("mine", taskId=ids[0])) == -32001


def test_switching_off_ends_a_stream_and_not_its_task(served, caller, model):
    with caller.stream("SendStreamingMessage", message=message(script(drip("A", "B", after="off")))) as events:
        task_id = until_text(events, "A")[0]["task"]["id"]
        served.configure(a2a_server_enabled=False)
        *_, last = events
    served.configure(a2a_server_enabled=True)
    assert "Do not resend" in last["error"]["message"]
    model.release("off")
    eventually(lambda: state_of(caller.call("GetTask", id=task_id)) == "COMPLETED")


def test_a_rotated_token_ends_its_streams(served):
    leaked = Caller(served.client("--allow", "delegate"))
    with leaked.stream("SubscribeToTask", id=leaked.send(asking("Well?"))["id"]) as events:
        next(events)
        served.run("client", "rotate", leaked.client.name)
        [last] = events
    assert last["error"]["data"][0]["metadata"] == {"code": "unauthorized"}


def test_the_card_parses_strictly_and_works_under_a_token(served, caller, official):
    card = served.request("GET", "/.well-known/agent-card.json").json()
    assert official.strictly("AgentCard", card)["name"] == "Hermes"
    by_path = OfficialClient(official._process, f"{served.url}/{caller.client.token}", {})
    assert assembled(by_path.call("send_message", message=message("by path"))) == "echo: by path"


def test_one_bridge_works_through_another(bridge, served, caller, model):
    bridge.configure(hermes_a2a_url=served.url, hermes_a2a_token=caller.client.token)
    bridge.configure(hermes_backend="a2a", read_only=False)
    client = bridge.start().client("--allow", "delegate", "--unconfined")
    assert client.call("hermes_status").json["hermes"]["agent_card"]["name"] == "Hermes"
    first, second = asking("Where?"), script(drip("On my ", "way.", after="relay"))
    task = at_rest(client, client.call("hermes_chat", message=first, conversation_key="far", mode="async").json)
    assert (task["backend"], task["needs_input"], task["result"]) == ("a2a", True, "Where?")

    task_id = client.call("hermes_chat", message=second, conversation_key="far", mode="async").json["bridge_task_id"]
    eventually(lambda: (client.call("hermes_task_get", task_id=task_id).json["progress"] or {}).get("text"))
    bridge.kill()
    bridge.start()
    model.release("relay")
    assert client.call("hermes_task_wait", task_id=task_id, timeout=80).json["result"] == "On my way."
    [turn] = model.turns(second)
    assert turn.history[0] == ("user", first)
