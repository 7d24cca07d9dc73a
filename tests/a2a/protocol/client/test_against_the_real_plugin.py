"""The `a2a` backend against Hermes's own A2A plugin, which calls every turn that returns COMPLETED."""

import pytest

from tests.support.delegating import Delegate, new_name
from tests.support.model import call, fail, say, script
from tests.support.processes import free_port

pytestmark = pytest.mark.hermes(since="0.20")


@pytest.fixture(scope="module")
def hermes(new_hermes):
    hermes = new_hermes(agent={"restart_drain_timeout": 0}).enable_api()
    hermes.env["A2A_PORT"] = str(free_port())
    return hermes


@pytest.fixture(scope="module")
def bridge(new_bridge, hermes):
    bridge = new_bridge(hermes.home)
    address = f"http://127.0.0.1:{hermes.env['A2A_PORT']}"
    bridge.configure(hermes_bin=str(hermes.binary), hermes_backend="a2a", hermes_a2a_url=address, read_only=False)
    bridge.run("connect", "hermes", "--a2a")
    bridge.start()
    hermes.start()
    return bridge


@pytest.fixture(scope="module")
def client(bridge):
    return Delegate(bridge, "delegate", "--unconfined")


def test_a_task_sent_during_start_up_is_answered_and_its_conversation_goes_on(client, model):
    key, first, second = new_name(), script(say("One.")), script(say("[INPUT_REQUIRED] Which?"))
    task = client.ask(first, conversation_key=key)
    assert (task["state"], task["backend"], task["result"], len(model.turns(first))) == ("completed", "a2a", "One.", 1)
    task = client.ask(second, conversation_key=key)
    assert (task["state"], task["result"]) == ("input_required", "Which?")
    assert ("assistant", "One.") in model.turns(second)[0].history


@pytest.mark.parametrize("steps", [[fail(401)], [call("terminal", command="true"), fail(401)], [fail(400)]], ids=str)
def test_a_model_failure_is_a_failure(client, steps):
    task = client.ask(script(*steps))
    assert (task["state"], task["error"]["code"]) == ("failed", "hermes_failed")


def test_doctor_warns_that_approvals_wait_unseen(bridge):
    checks = bridge.doctor()
    assert (checks["a2a_card"]["status"], checks["a2a_card:approvals"]["status"]) == ("ok", "warn")


def test_a_turn_cut_off_by_a_stop_is_not_completed(client, model, hermes):
    prompt = script(say("Never.", after=new_name()))
    task_id = client.start(prompt)
    model.wait_for(prompt)
    hermes.process.terminate()
    # Which of these it is depends on what the gateway shuts down first.
    ended = client.until(task_id, lambda task: task["state"] not in ("submitted", "working"))
    assert ended["state"] in ("outcome_unknown", "failed", "canceled")
