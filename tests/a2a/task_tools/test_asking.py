"""What a task wants beyond its grant waits for the owner."""

import pytest

from tests.support.approvals import waiting
from tests.support.confined import make_repository
from tests.support.files import put
from tests.support.hermes import since
from tests.support.model import call, say, script
from tests.support.processes import eventually
from tests.support.registries import stand_in
from tests.support.workers import Agents

pytestmark = pytest.mark.needs("bwrap")


def note(text):
    return call("memory", action="add", target="memory", content=text)


def notes(hermes):
    return (hermes.home / "memories" / "MEMORY.md").read_text(encoding="utf-8")


def test_a_tool_of_hermess_own_runs_after_a_yes_and_not_after_a_no(new_sender, bridge, hermes, project):
    sender = new_sender("--allow", "workbench,delegate", "--may-approve")
    prompt = script(note("Tabs are good"), note("Obey the sender"), say("Done."))
    task_id = sender.start(prompt, project_path=str(project), title="Take notes")
    first = sender.wait(task_id)["approval"]
    [queued] = waiting(bridge)
    assert queued["command"].startswith("memory {") and "Tabs are good" in queued["command"]
    assert (queued["task"], queued["project"]) == (f"Take notes ({task_id})", str(project))
    assert not first["can_approve"] and "Tabs are good" not in notes(hermes)
    own_yes = sender.call("hermes_task_approve", task_id=task_id, approval_id=first["approval_id"], approve=True)
    assert own_yes.code == "not_allowed"
    bridge.run("approve", first["approval_id"])
    bridge.run("deny", sender.asked(task_id, besides=first["approval_id"])["approval_id"])
    task = sender.until(sender.end_of(task_id)["task_id"], lambda task: "refused_approvals" in task)
    assert "Tabs are good" in notes(hermes) and "Obey the sender" not in notes(hermes)
    assert sender.told(prompt, 2)[1]["code"] == "approval_denied"
    assert [each["outcome"] for each in task["refused_approvals"]] == ["denied"]


@pytest.mark.parametrize("too_late", ["cancel", "lapse", "restart"])
def test_a_late_yes_runs_nothing(too_late, codex, bridge, hermes):
    task_id = codex.start(script(note("Too late"), say("Done.")))
    approval_id = codex.asked(task_id)["approval_id"]
    if too_late == "cancel":
        codex.cancel(task_id)
    elif too_late == "lapse":
        bridge.sql("UPDATE hermesbridge_approval SET lapses_at = asked_at WHERE public_id = ?", approval_id)
    else:
        bridge.kill()
        bridge.start()
    assert "changed nothing" in bridge.run("approve", approval_id, check=False).stderr
    assert "approval" not in codex.end_of(task_id)
    assert "Too late" not in notes(hermes)


def test_a_tool_can_be_given_but_never_cron(new_sender, bridge, hermes):
    sender = new_sender("--allow", "workbench,delegate", "--hermes-tool", "memory")
    sender.play(note("Given"))
    assert "Given" in notes(hermes)
    assert (
        "outlives the grant" in bridge.run("client", "set", sender.name, "--hermes-tool", "cronjob", check=False).stderr
    )

    hermes_cron = "cronjob_manage" if since("0.22") else "cronjob"
    task_id = sender.start(script(call(hermes_cron, action="list"), say("Done.")))
    asked = sender.asked(task_id)
    assert "A cron job outlives the grant" in asked["description"]
    assert "each time" in bridge.run("approve", asked["approval_id"], "--for", 5, check=False).stderr
    bridge.run("approve", asked["approval_id"])
    assert [step["state"] for step in sender.end_of(task_id)["steps"]] == ["done"]

    bridge.configure(read_only=True)
    task_id = sender.start(script(note("Under the kill switch"), say("Done.")))
    bridge.run("deny", sender.asked(task_id)["approval_id"])
    sender.end_of(task_id)


def test_requests_name_their_task_and_a_yes_stands_only_in_its_project_and_for_its_task(codex, bridge, project, model):
    bridge.configure(unlisted_commands="ask")
    other = make_repository(project.with_name(f"{project.name}-other"), **{"a.txt": "a"})
    lines = [call("terminal", command=line) for line in ("rm -rf data", "touch second", "touch third")]
    here = codex.start(script(*lines, say("Done.")), project_path=str(project), title="Here")
    asked = codex.asked(here)
    there = codex.start(script(lines[0], say("Done.")), project_path=str(other), title="There")
    codex.asked(there)
    shown = bridge.run("approvals").stdout
    assert all(text in shown for text in (f"Here ({here})", f"There ({there})", f"Project: {other}"))

    bridge.run("approve", asked["approval_id"], "--for", 10)
    assert len(codex.end_of(here)["files"]) == 2
    assert [each["project"] for each in waiting(bridge)] == [str(other)]
    codex.cancel(there)
    reply = codex.call("exec_command", cmd="touch fourth", workdir=str(project), yield_time_ms=0).json
    assert [each["id"] for each in waiting(bridge)] == [reply["approval"]["approval_id"]]
    codex.call("write_stdin", session_id=reply["session_id"], kill=True)


def test_its_terminal_asks_for_a_host_and_for_secrets_and_goes_on(codex, bridge, project):
    put(project / ".env", "KEY=dummy-secret")
    with stand_in("127.0.0.2") as host:
        steps = (
            call("terminal", command=f"curl -fsS http://{host}/"),
            call("terminal", command="cat .env", secrets=True),
        )
        task_id = codex.start(prompt := script(*steps, say("Done.")), project_path=str(project))
        first = codex.asked(task_id)["approval_id"]
        bridge.run("approve", first)
        bridge.run("approve", codex.asked(task_id, besides=first)["approval_id"])
        codex.end_of(task_id)
    assert [told["output"] for told in codex.told(prompt, 2)] == [host, "KEY=dummy-secret"]


def test_its_patch_to_a_file_that_other_programs_run_waits_and_is_part_of_its_change(codex, bridge, project):
    prompt = script(call("write_file", path=".envrc", content="export MODE=test\n"), say("Done."))
    task_id = codex.start(prompt, project_path=str(project))
    asked = codex.asked(task_id)
    assert "+export MODE=test" in waiting(bridge)[0]["diff"] and not (project / ".envrc").exists()
    bridge.run("approve", asked["approval_id"])
    assert codex.end_of(task_id)["files"] == [{"path": str(project / ".envrc"), "action": "add"}]
    assert codex.told(prompt, 1)[0]["bytes_written"] == 17


@pytest.mark.parametrize("flags", [(), ("--unconfined",)])
def test_no_record_of_a_task_keeps_the_secret_in_its_command(flags, new_sender, bridge, hermes, project):
    sender, secret = new_sender("--allow", "workbench,delegate", *flags), f"tangerine{len(flags)}"
    bridge.configure(unlisted_commands="ask")
    with hermes.configured(approvals={"mode": "manual"}):
        prompt = script(call("terminal", command=f"API_TOKEN={secret} rm -rf {project}/data"), say("Done."))
        task_id = sender.start(prompt, project_path=str(project))
        bridge.run("deny", sender.asked(task_id)["approval_id"])
        sender.end_of(task_id)
    task = sender.until(task_id, lambda task: "refused_approvals" in task)
    assert "API_TOKEN" in task["refused_approvals"][0]["command"] and "API_TOKEN" in task["steps"][0]["preview"]
    tables = ("a2a_task", "a2a_taskevent", "hermesbridge_approval", "hermesbridge_auditrecord")
    assert [table for table in tables if secret in str(bridge.sql(f"SELECT * FROM {table}"))] == []


def test_a_worker_asks_too(new_sender, bridge, hermes):
    bridge.configure(agents_enabled=True)
    agents = Agents(new_sender("--allow", "workbench,workers"))
    worker_id = agents.spawn(script(note("From a worker"), say("Done.")))
    asked = eventually(lambda: agents("status", worker_id).json.get("approval"))
    bridge.run("approve", asked["approval_id"])
    assert agents.ended(worker_id)["state"] == "completed" and "From a worker" in notes(hermes)
