"""Epics and quick tasks, with real Hermes planning, dispatching and working."""

import re

import pytest

from tests.support.hermes import since
from tests.support.model import call, fail, say, script
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    for name in ("garden/beds", "shop", "loose"):
        (folder / name).mkdir(parents=True)
    (folder / "file.txt").touch()
    return folder


@pytest.fixture(scope="module")
def hermes(new_hermes):
    hermes = new_hermes(kanban={"dispatch_interval_seconds": 1}).enable_api()
    hermes.write_config(hermes.home / "profiles" / "planner")
    return hermes


@pytest.fixture(scope="module")
def bridge(new_bridge, hermes, code):
    bridge = new_bridge(hermes.home)
    bridge.configure(hermes_bin=str(hermes.binary), lead_profile="planner", read_only=False)
    bridge.add_root(code)
    bridge.run("connect", "hermes", "--kanban")
    bridge.start()
    hermes.start()
    bridge.admin.submit("a2a/project/add/", folder=f"{code}/garden/", board="garden")
    bridge.admin.submit("a2a/project/add/", folder="shop", board="shop")
    return bridge


@pytest.fixture(scope="module")
def client(bridge):
    return bridge.client("--allow", "workbench,delegate", "--peer", "ada", "--hermes-tool", "kanban")


def ended(client, task):
    return eventually(
        lambda: not (now := client.call("hermes_task_wait", task_id=task["task_id"]).json).get("timed_out") and now
    )


@pytest.mark.slow
def test_an_epic_yields_cards_that_hermes_completes(bridge, client, model, code):
    assert "Create it" in bridge.admin.get("a2a/kanbanboard/")
    form = bridge.admin.form("a2a/kanbanboard/") | {"slug": "garden"}
    assert "Hermes has board garden now." in bridge.admin.post("a2a/kanbanboard/", form).text

    def improvise(request):
        if "Plant the beds." in request.prompt:
            told = {
                "board": re.search(r"^Board: (.+)", request.prompt, re.MULTILINE)[1],
                "workspace_kind": "dir",
                "workspace_path": re.search(r"^Project path: (.+)", request.prompt, re.MULTILINE)[1],
                "body": re.search(r"```metadata.+?```", request.prompt, re.DOTALL)[0],
            }
            return [
                call("kanban_create", title="Dig", assignee="default", **told),
                call("kanban_create", title="Stray", assignee="nobody", board="default", body="Forgot."),
                say("Planned."),
            ]
        if "kanban task" in request.prompt:
            return [call("kanban_complete", summary="Dug."), say("Done.")]
        return None

    model.improvise = improvise
    epic = client.call("lead_delegate", epic="Plant the beds.", project_path=str(code / "garden" / "beds")).json
    assert (epic["board"], epic["task_id"], epic["profile"]) == ("garden", epic["bridge_task_id"], "planner")
    assert str(code / "garden") in epic["board_reason"]
    assert "kanban_create" in model.wait_for("Plant the beds.").tools
    assert ended(client, epic)["result"] == "Planned."

    def cards():
        return {card["title"]: card for card in client.call("lead_task_status", task_id=epic["task_id"]).json["cards"]}

    eventually(lambda: cards()["Dig"]["status"] == "done", "Hermes's dispatcher")
    for restart in (True, False):
        dig, stray = cards()["Dig"], cards()["Stray"]
        assert (dig["board"], dig["summary"], dig["context_peer"], dig["flags"]) == ("garden", "Dug.", "ada", [])
        assert (stray["board"], stray["flags"]) == ("default", ["wrong_board", "missing_context_peer"])
        [warning] = client.call("lead_task_status", task_id=epic["task_id"]).json["warnings"]
        assert stray["id"] in warning
        card = client.call("lead_task_status", task_id=dig["id"]).json["card"]
        assert (card["status"], card["summary"], card["assignee"]) == ("done", "Dug.", "default")
        if restart:
            bridge.kill()
            bridge.start()
    again = client.call("lead_delegate", epic="Plant the beds.", project_path="garden/beds/").json
    assert (again["task_id"], again["deduplicated"]) == (epic["task_id"], True)
    assert len(model.turns("Plant the beds.")) == 1
    assert "Not on its epic" in bridge.admin.get("a2a/epic/1/change/")
    assert "garden" in bridge.admin.get("a2a/epic/")


def test_epics_planned_at_once_keep_their_own_cards(client, model):
    def plan(title, **more):
        return script(call("kanban_create", title=title, assignee="nobody", board="shop") | more)

    slow, quick = plan("Slow", after="slow"), plan("Quick")
    first = client.call("lead_delegate", epic=slow, project_path="shop").json
    assert "warnings" not in first, "The board was made for it."
    model.wait_for(slow)
    second = client.call("lead_delegate", epic=quick, project_path="shop").json
    ended(client, second)
    model.release("slow")
    ended(client, first)
    for epic, title in ((first, "Slow"), (second, "Quick")):
        [card] = client.call("lead_task_status", task_id=epic["task_id"]).json["cards"]
        assert (card["title"], card["board"]) == (title, "shop")


def test_an_epic_waits_for_the_owners_yes_which_covers_its_kanban_tools(bridge, model):
    client = bridge.client("--allow", "workbench,delegate")
    planning = call("kanban_create", title="Approved", assignee="nobody", board="shop"), call("terminal", command="id")
    texts = [script(*planning, say("Planned.")) for _ in range(3)]
    allowed, denied, cancelled = (client.call("lead_delegate", epic=text, project_path="shop").json for text in texts)
    assert (allowed["state"], allowed["waiting_for"]) == ("queued", "The owner, who must approve it.")
    bridge.kill()
    bridge.start()
    shown = bridge.run("approvals").stdout
    assert all(words in shown for words in ("cards run outside the bridge", "kanban tools", texts[0][:8]))
    assert not any(map(model.turns, texts))

    client.call("hermes_task_cancel", task_id=cancelled["task_id"])
    assert "changed nothing" in bridge.run("approve", cancelled["approval"]["approval_id"], check=False).stderr
    bridge.run("deny", denied["approval"]["approval_id"])
    assert ended(client, denied)["error"]["code"] == "approval_denied"
    bridge.run("approve", allowed["approval"]["approval_id"])
    assert ended(client, allowed)["result"] == "Planned."
    assert "switched_off" in model.wait_for(texts[0], 2).results[1]
    [card] = client.call("lead_task_status", task_id=allowed["task_id"]).json["cards"]
    assert (card["title"], [len(model.turns(text)) for text in texts]) == ("Approved", [1, 0, 0])


def test_the_kill_switch_cancels_an_approved_epic_that_is_still_queued(bridge, model):
    client = bridge.client("--allow", "workbench,delegate")
    epic = client.call("lead_delegate", epic="Held up.", project_path="shop").json
    bridge.configure(paused=True)
    bridge.run("approve", epic["approval"]["approval_id"])
    bridge.configure(read_only=True)
    try:
        eventually(
            lambda: bridge.sql("SELECT state FROM a2a_task WHERE public_id = ?", epic["task_id"]) == [("canceled",)]
        )
    finally:
        bridge.configure(paused=False, read_only=False)
    assert model.turns("Held up.") == []


def test_a_stranger_cannot_make_the_owner_be_asked_about_an_epic(bridge, code):
    stranger = bridge.client("--allow", "delegate", "--root", code)
    assert "--hermes-tool kanban" in stranger.call("lead_delegate", epic="Anything.", project_path="shop").message


def test_an_epic_is_new_after_an_hour_a_failure_or_for_another_project(bridge, client):
    def send(text, project="loose"):
        epic = client.call("lead_delegate", epic=text, project_path=project).json
        ended(client, epic)
        return epic["task_id"]

    failing, fine = script(fail(401)), script(say("No cards."))
    assert send(failing) != send(failing)
    first = send(fine)
    assert send(fine) == first != send(fine, "shop")
    bridge.sql("UPDATE a2a_task SET cancel_requested = 1 WHERE public_id = ?", first)
    assert send(fine) == first
    bridge.sql("UPDATE a2a_task SET created_at = datetime('now', '-61 minutes') WHERE public_id = ?", first)
    assert send(fine) != first


@pytest.mark.parametrize(
    ("path", "error"),
    [
        (None, "project_path_required"),
        (" ", "project_path_required"),
        ("..", "outside_roots"),
        ("missing", "not_found"),
        ("file.txt", "not_found"),
    ],
)
def test_an_epic_needs_an_approved_project(bridge, client, path, error):
    before = bridge.sql("SELECT count(*) FROM a2a_task")
    refusal = client.call("lead_delegate", epic="Anything.", project_path=path)
    assert refusal.code == error
    assert "root add" in refusal.message
    assert bridge.sql("SELECT count(*) FROM a2a_task") == before


def test_a_client_cannot_borrow_a_peer_or_a_profile(client):
    assert client.call("lead_delegate", epic="x", project_path="shop", context_peer="lin").code == "peer_not_allowed"
    assert client.call("quick_task", task="x", profile="planner").code == "unsupported_profile"
    assert client.call("quick_task", task="x", project_path="..").code == "outside_roots"


def test_a_lead_with_no_kanban_tools_costs_no_turn(bridge, client, model):
    bridge.configure(lead_profile="default")
    refusal = client.call("lead_delegate", epic="Never planned.", project_path="shop")
    bridge.configure(lead_profile="planner")
    assert refusal.code == "no_kanban_tools"
    assert "connect hermes --kanban" in refusal.message
    ended(client, client.call("quick_task", task="Which tools?").json)
    assert "kanban_create" not in model.wait_for("Which tools?").tools
    assert not model.turns("Never planned.")


def test_quick_tasks_are_capped_and_a_repeat_runs_once(client, model, code):
    texts = [script(say(f"Answer {n}.", after="quick")) for n in range(3)]
    tasks = [client.call("quick_task", task=text, project_path="shop").json for text in texts]
    assert str(code / "shop") in model.wait_for(texts[0]).prompt
    model.wait_for(texts[1])
    assert client.call("lead_task_status", task_id=tasks[2]["task_id"]).json["state"] == "queued"

    def repeat(**more):
        return client.call("quick_task", task=texts[0], project_path="shop", **more).json

    assert repeat()["task_id"] == repeat(idempotency_key="k")["task_id"] == tasks[0]["task_id"]
    model.release("quick")
    assert [ended(client, task)["result"] for task in tasks] == ["Answer 0.", "Answer 1.", "Answer 2."]
    assert repeat(idempotency_key="k")["task_id"] == tasks[0]["task_id"]
    assert client.call("quick_task", task="Other.", idempotency_key="k").code == "idempotency_conflict"
    assert client.call("hermes_chat", message="Other.", idempotency_key="k").code == "idempotency_conflict"
    assert len(model.turns(texts[0])) == 1
    anew = repeat(idempotency_key="new")
    ended(client, anew)
    assert repeat(idempotency_key="new")["task_id"] == anew["task_id"] != tasks[0]["task_id"]


def test_a_named_profile_starts_in_the_project_too(bridge, code):
    client = bridge.client("--allow", "delegate", "--may-approve", "--unconfined")
    bridge.sql("UPDATE a2a_delegationgrant SET profiles = 'planner' WHERE may_approve")
    text = script(call("write_file", path="plan.md", content="x"), call("terminal", command="touch made.txt"))
    task = ended(client, client.call("quick_task", task=text, project_path="loose", profile="planner").json)
    assert "project_warning" not in task
    assert sorted(file["path"] for file in task["files"]) == [str(code / "loose" / n) for n in ("made.txt", "plan.md")]


def test_a_board_that_cannot_be_made_is_a_warning(bridge, client, hermes, code):
    (code / "attic").mkdir()
    bridge.admin.submit("a2a/project/add/", folder="attic", board="attic")
    bridge.configure(hermes_bin="/nowhere/hermes")
    epic = client.call("lead_delegate", epic=script(say("No cards.")), project_path="attic").json
    bridge.configure(hermes_bin=str(hermes.binary))
    assert "hermes kanban boards create attic" in epic["warnings"][0]
    ended(client, epic)


def test_doctor_tries_the_leads_key(bridge, client, hermes):
    assert bridge.doctor()["profile:planner"]["status"] == "ok"
    env = hermes.home / "profiles" / "planner" / ".env"
    assert env.exists() == since("0.20"), "On 0.19 a key there would cost the profile its chat platforms."
    if since("0.20"):
        env.rename(aside := env.with_name("aside"))
        finding = bridge.doctor()["profile:planner"]
        epic = ended(client, client.call("lead_delegate", epic="No key.", project_path="shop").json)
        aside.rename(env)
        assert (finding["status"], epic["error"]["code"]) == ("fail", "a2a_auth")
        assert "connect hermes" in finding["fix"] and "connect hermes" in epic["error"]["message"]


def test_doctor_names_what_the_lead_lacks(bridge, hermes):
    def statuses():
        checks = bridge.doctor()
        return [checks[name]["status"] for name in ("lead_profile", "kanban_tools")]

    assert statuses() == ["ok", "ok"]
    hermes.write_config(hermes.home)
    hermes.write_config(hermes.home / "profiles" / "planner", toolsets=["hermes-cli", "kanban"])
    assert statuses() == ["ok" if since("0.21.5") else "fail", "fail"]
    bridge.configure(allow_delegate=False, lead_profile="gone")
    assert statuses() == ["ok", "ok"]
    bridge.configure(allow_delegate=True)
    assert statuses() == ["fail", "fail"]
