"""`smoke` and `doctor`, against real Hermes."""

import signal
import subprocess

from tests.support.bridge import Bridge
from tests.support.delegating import new_name
from tests.support.model import fail, say, script
from tests.support.processes import PATIENCE, eventually


def test_smoke_asks_through_the_server(bridge, model):
    key, first, second = new_name(), script(say("One.")), script(fail(401))
    assert bridge.run("smoke", first, "--conversation-key", key).stdout == "One.\n"
    failed = bridge.run("smoke", second, "--conversation-key", key, check=False)
    assert (failed.returncode, failed.stdout, "401" in failed.stderr) == (1, "", True)
    assert model.turns(second)[0].history == [("user", first), ("assistant", "One.")]


def interrupt_smoke(bridge, model):
    prompt = script(say("Never.", after=new_name()))
    command = [*bridge.command, "smoke", prompt]
    with subprocess.Popen(command, env=bridge.env, stderr=subprocess.PIPE) as smoke:
        model.wait_for(prompt)
        smoke.send_signal(signal.SIGINT)
        assert (smoke.communicate(timeout=PATIENCE)[1], smoke.returncode) == (b"", 130)
    last = "SELECT state, computation_stopped FROM a2a_task ORDER BY id DESC LIMIT 1"
    eventually(lambda: bridge.sql(last) == [("canceled", True)])


def test_interrupting_smoke_stops_its_task(bridge, model):
    interrupt_smoke(bridge, model)


def test_smoke_needs_no_server(tmp_path, template, hermes, model):
    alone = Bridge(tmp_path, template, hermes.home)
    try:
        assert alone.run("smoke", script(say("Alone."))).stdout == "Alone.\n"
        interrupt_smoke(alone, model)
        assert not (alone.home / "server.json").exists()
    finally:
        alone.close()


def test_doctor_checks_the_gateway_the_key_stuck_tasks_and_a_conversation(bridge, client, proxy):
    def findings(key):
        checks = bridge.doctor("--conversation-key", key)
        return {name: (check["status"], check["detail"]) for name, check in checks.items()}

    key = new_name()
    proxy.spoil("/capabilities$", 404)  # So that the send cannot be repeated.
    proxy.spoil("POST /hermesbridge/v1/runs$", "lose_request")
    task_id = client.reaches(client.start("Lost.", conversation_key=key), "outcome_unknown")["bridge_task_id"]
    found = findings(key)
    assert [found[name][0] for name in ("gateway", "conversation", "tasks:unknown")] == ["ok", "ok", "warn"]
    assert task_id in found["conversation:unknown"][1]

    bridge.configure(hermes_api_key="a-key-that-hermes-does-not-have")
    try:
        found = findings("no such key")
    finally:
        bridge.configure(hermes_api_key="")
    assert (found["gateway"], found["conversation"][0]) == (("fail", "Hermes refused the API key."), "fail")
