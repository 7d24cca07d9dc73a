"""The owner steers, answers and sends again, and what follows has no more than its first sender's rights."""

import html

import pytest

from tests.support.model import call, fail, say, script

pytestmark = pytest.mark.needs("bwrap")


def post(bridge, sender, task_id, action, **form):
    form["csrfmiddlewaretoken"] = bridge.admin.http.cookies["hermesbridge_csrf"]
    return html.unescape(bridge.admin.post(f"{sender.page(task_id)}{action}/", form).text)


def follower_of(sender, task_id):
    last = sender.get(task_id, refresh=False)["events"][-1]
    assert last["event_type"] in ("answered_by_owner", "sent_again")
    return sender.end_of(last["message"])


def test_an_answer_goes_once_and_with_the_rights_of_who_was_asked(bridge, codex, project, place):
    asked = codex.ask(script(say("[INPUT_REQUIRED] Which file?")), project_path=str(project))
    task_id = asked["task_id"]
    assert "empty" in post(bridge, codex, task_id, "answer", message=" ")
    answer = script(call("read_file", path=str(place / "outside" / "diary.txt")), call("read_file", path="app.py"))
    assert "Your answer is sent" in post(bridge, codex, task_id, "answer", message=answer)
    assert "answered already" in post(bridge, codex, task_id, "answer", message="Another")
    following = follower_of(codex, task_id)
    assert following["conversation_key"] == asked["conversation_key"]
    outside, inside = codex.told(answer, 2)
    assert "Dear diary" not in str(outside) and "three" in str(inside)
    assert "waits for no answer" in post(bridge, codex, following["task_id"], "answer", message="More")


def test_a_failed_task_is_sent_again_with_the_prompt_of_its_transcript(bridge, new_sender, model, project):
    sender = new_sender("--allow", "workbench,delegate")
    prompt = script(call("read_file", path="app.py"), fail(401))
    failed = sender.ask(prompt, project_path=str(project))["task_id"]
    assert "It is sent again" in post(bridge, sender, failed, "send_again")
    assert "sent again already" in post(bridge, sender, failed, "send_again", message="Else")
    again = follower_of(sender, failed)
    assert (again["state"], again["project_path"], len(model.turns(prompt))) == ("failed", str(project), 2)

    bridge.run("client", "revoke", sender.name)
    assert "may not ask that now" in post(bridge, sender, again["task_id"], "send_again", message="Mine")
    assert ">Mine</textarea>" in bridge.admin.get(f"{sender.page(again['task_id'])}change/")
    assert bridge.sql("SELECT count(*) FROM a2a_task WHERE sender_id = ?", sender.name) == [(2,)]


@pytest.mark.hermes(since="0.20")
def test_a_task_is_steered_from_the_terminal(bridge, codex, model, project):
    prompt = script(call("terminal", command="until [ -e go ]; do sleep 0.05; done"), say("Done."))
    task_id = codex.start(prompt, project_path=str(project))
    codex.until(task_id, lambda task: task["steps"])
    assert "Hermes has your correction" in bridge.run("tasks", "steer", task_id, "Use tabs.").stdout
    (project / "go").touch()
    codex.until(task_id, lambda task: task["corrections"] == [{"state": "read"}])
    late = bridge.run("tasks", "steer", task_id, "Too late.", check=False)
    assert late.returncode == 1 and "had ended" in late.stderr
