"""Workers are real processes of Hermes's here, and unconfined."""

import pytest

from tests.support.hermes import since
from tests.support.model import call, fail, say, script
from tests.support.processes import eventually, free_port, is_alive

PORT = free_port()


@pytest.fixture(scope="module")
def hermes(new_hermes):
    return new_hermes().enable_plugin()


@pytest.fixture(scope="module")
def bridge(new_bridge, hermes, project, dead_url):
    bridge = new_bridge(hermes.home)
    bridge.env["HERMES_DISABLE_LAZY_INSTALLS"] = "1"
    bridge.configure(read_only=False, agents_enabled=True, hermes_bin=str(hermes.binary), port=PORT)
    bridge.configure(hermes_api_url=dead_url)  # `connect` turns the gateway's API on, at its usual port.
    bridge.add_root(project)
    return bridge.start(PORT)


@pytest.fixture(scope="module", autouse=True)
def _unconfined(bridge, agents):
    bridge.run("client", "set", agents.client.name, "--unconfined")


def test_two_run_a_third_is_refused_and_one_is_revived_after_a_restart(bridge, agents, model, project):
    first_task = script(call("terminal", command="pwd | tee where.txt"), say("First report.", after="both"))
    second_task = "--version " + script(say("Second report.", after="both"))
    first, second = agents.spawn(first_task), agents.spawn(second_task)
    assert agents("spawn", text="one more").code == "too_many_workers"
    model.wait_for(first_task, 1)
    assert model.wait_for(second_task).prompt == second_task
    eventually(lambda: {worker["state"] for worker in agents("status").json["workers"]} == {"working"}, "both to work")

    early = agents("message", first, text="Too early.").json
    assert (early["delivered"], early["state"], early["report"]) == (False, "working", None)
    assert "not delivered" in early["note"]
    assert str(project) in early["output"]

    bridge.kill()
    bridge.start(PORT)
    assert agents("spawn", text="one more").code == "too_many_workers"
    model.release("both")
    reported = agents.ended(first)
    assert reported["report"] == "First report."
    assert reported["files"] == [{"path": str(project / "where.txt"), "action": "add"}]
    bridge.run("undo", reported["change_id"], "--path", project / "where.txt")
    assert not (project / "where.txt").exists()
    done = agents.ended(second)
    assert (done["state"], done["report"], done["usage"]["total_tokens"]) == ("completed", "Second report.", 15)
    assert len(model.turns(first_task)) == len(model.turns(second_task)) == 1

    model.improvise = lambda request: [say("Revived.")] if "Now the rest." in request.prompt else None
    revived = agents("message", first, text="Now the rest.").json
    assert (revived["worker_id"], revived["delivered"]) == (first, True)
    turn = model.wait_for("Now the rest.")
    if since("0.21.5"):
        assert (turn.prompt, [role for role, _ in turn.history]) == (
            "Now the rest.",
            ["user", "assistant", "tool", "assistant"],
        )
        assert (turn.history[0][1], turn.history[-1][1]) == (first_task, "First report.")
    else:
        assert first_task in turn.prompt and "## Your last report\nFirst report." in turn.prompt
    assert "Too early." not in str(turn.messages)
    agents.ended(first)
    collected = agents("finish", first).json
    assert (collected["report"], collected["runs"], collected["finished"]) == ("Revived.", 2, True)
    assert "3 runs, 60 tokens" in bridge.admin.get("a2a/worker/")


def test_a_failed_model_call_is_a_failed_worker(bridge, agents, model):
    bridge.configure(worker_provider="custom", worker_model="cheap")
    task = script(fail(401))
    worker = agents.ended(agents.spawn(task))
    bridge.configure(worker_provider="", worker_model="")
    assert (worker["state"], worker["error"]["code"]) == ("failed", "hermes_failed")
    assert "401" in worker["error"]["message"]
    assert model.wait_for(task).body["model"] == "cheap"


def test_a_worker_gets_no_bridge_tools_and_dies_with_its_commands(bridge, agents, hermes, model, project):
    bridge.run("connect", "hermes")
    # `hermes -z` does not wait for its MCP servers, so its tools alone prove little. `mcp test` does wait.
    assert "agents" in hermes.run("mcp", "test", "chatbridge").stdout
    task = script(
        call("terminal", command=f"{hermes.binary} mcp test chatbridge"),
        call("terminal", command="echo $$ > background; sleep 600", background=True),
        call("terminal", command="echo $$ > foreground; sleep 600"),
    )
    worker = agents.spawn(task)
    request = model.wait_for(task, 2)
    assert "Tools discovered: 0" in request.results[0]
    assert not {f"mcp__chatbridge__{name}" for name in agents.client.tools()} & {*request.tools, *request.hidden_tools}

    files = [project / "background", project / "foreground"]
    eventually(lambda: all(file.exists() and file.read_bytes() for file in files), "the worker's commands")
    pids = [int(file.read_bytes()) for file in files]
    assert all(map(is_alive, pids))
    assert agents("finish", worker, kill=True).json["state"] == "canceled"
    assert not any(map(is_alive, pids))


def test_hermes_passes_the_mark_on_in_a_header_too(agents, new_hermes):
    server = agents.client.as_mcp_server()
    server["headers"]["X-Hermes-Chatbridge-Worker"] = "${HERMES_CHATBRIDGE_WORKER}"
    hermes = new_hermes(mcp_servers={"own": server})
    assert "agents" in hermes.run("mcp", "test", "own", HERMES_CHATBRIDGE_WORKER="0").stdout
    assert "Tools discovered: 0" in hermes.run("mcp", "test", "own", HERMES_CHATBRIDGE_WORKER="1").stdout
