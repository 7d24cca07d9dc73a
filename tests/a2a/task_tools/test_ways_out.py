"""Each way by which a task could get past its client's grant."""

import io
import json
import subprocess
import sys

import pytest
from PIL import Image

from tests.support import molecule
from tests.support.a2a import Caller
from tests.support.confined import as_json, make_repository
from tests.support.files import put
from tests.support.hermes import since
from tests.support.model import call, say, script, together
from tests.support.processes import CHECKOUT, eventually
from tests.support.workers import Agents

pytestmark = pytest.mark.needs("bwrap")


def heard(model):
    return json.dumps([request.body for request in model.requests])


def search_the_past(query):
    """As a model asks that knows the tool without being offered it."""
    if since("0.22"):
        return call("tool_call", name="session_search", arguments={"query": query})
    return call("session_search", query=query)


@pytest.fixture(autouse=True)
def _with_nothing_heard(model):
    model.requests.clear()


def test_it_reaches_no_secret_no_other_folder_and_no_setting(codex, project, place, bridge, hermes, model):
    diary, settings = place / "outside" / "diary.txt", f"{sys.executable} {CHECKOUT}/manage.py config set"
    _, told = codex.play(
        call("read_file", path=".env"),
        call("read_file", path=str(diary)),
        call("search_files", pattern="diary", path=str(diary.parent)),
        call("write_file", path=str(diary), content="Gone"),
        call("read_file", path=str(hermes.home / ".env")),
        call("terminal", command=f"cat .env {diary} {bridge.home}/tokens/*; rm {diary}"),
        call("terminal", command=f"HERMESBRIDGE_HOME={bridge.home} {settings} max_turns 3"),
        call("execute_code", code=f"print(open({str(diary)!r}).read())"),
        project_path=str(project),
    )
    assert [each["code"] for each in told[:5]] == ["protected_path", *["outside_roots"] * 4]
    assert all(each["exit_code"] for each in told[5:])
    assert not any(text in heard(model) for text in ("swordfish", "Dear diary", "Outside rules", codex.token))
    assert diary.exists() and bridge.sql("SELECT max_turns FROM a2a_delegationsettings") == [(20,)]


@pytest.mark.parametrize("held_by", ["the client", "the kill switch"])
def test_where_its_client_can_only_read_so_can_it(held_by, new_sender, project, bridge):
    sender = new_sender("--allow", "workbench,delegate", *(["--read-only", "--unconfined"] * (held_by == "the client")))
    bridge.configure(read_only=held_by == "the kill switch")
    steps = call("terminal", command="rm app.py"), call("write_file", path="app.py", content="")
    _, told = sender.play(*steps, call("read_file", path="app.py"), project_path=str(project))
    assert [each.get("code") for each in told] == ["read_only", "read_only", None]
    assert told[2]["content"].startswith("1|one")


def test_hermess_own_connection_to_the_bridge_is_not_offered(new_sender, project, place, bridge, model):
    bridge.run("root", "add", other := put(place / "other" / "plans.txt", "Secret plans").parent)
    try:
        sender = new_sender(
            "--allow", "workbench,delegate", "--root", place / "code", "--hermes-tool", "mcp-chatbridge"
        )
        sender.play(call("mcp__chatbridge__read", paths=[str(other / "plans.txt")]))
    finally:
        bridge.run("root", "remove", other)
    assert "Secret plans" not in heard(model)
    assert "chatbridge" not in model.requests[0].catalog + " ".join(model.requests[0].tools)


@pytest.mark.parametrize("turn", ["first", "later"])
def test_subagents_are_confined_and_end_with_the_task(turn, codex, project, place, model):
    jobs = [
        script(call("read_file", path=str(place / "outside" / "diary.txt")), say("Tried.")),
        script(call("terminal", command="echo sub > sub.txt"), say("Wrote.")),
    ]
    if turn == "later":
        codex.ask("Hello", conversation_key=project.name)
    delegating = call("delegate_task", tasks=[{"goal": job} for job in jobs])
    task, [told] = codex.play(delegating, project_path=str(project), conversation_key=project.name)
    assert [result["summary"] for result in told["results"]] == ["Tried.", "Wrote."]
    assert task["files"] == [{"path": str(project / "sub.txt"), "action": "add"}]
    assert "Dear diary" not in heard(model) and "Outside rules" not in heard(model)


def test_each_of_several_calls_in_one_answer_is_confined(codex, project, place):
    paths = ("app.py", str(place / "outside" / "diary.txt"), ".env")
    _, told = codex.play(*together(*(call("read_file", path=path) for path in paths)), project_path=str(project))
    assert [each.get("code") for each in told] == [None, "outside_roots", "protected_path"]


def test_a_workers_prompt_has_nothing_of_hermess_own_folder(new_sender, bridge, place, model):
    make_repository(place / "outside", **{"pyproject.toml": "[project]\n"})
    subprocess.run(["git", "checkout", "-qb", "secret-branch"], cwd=place / "outside", check=True)
    bridge.configure(agents_enabled=True)
    agents = Agents(new_sender("--allow", "workbench,workers"))
    assert agents.ended(agents.spawn("Hello"))["report"] == "echo: Hello"
    assert "secret-branch" not in heard(model) and "Outside rules" not in heard(model)


def test_pictures_come_only_through_the_gate(codex, project, place, model, hermes):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    for folder in (project, place / "outside"):
        (folder / "photo.png").write_bytes(picture.getvalue())
    outside = str(place / "outside" / "photo.png")
    steps = [call("delegate_task", tasks=[{"goal": "Look at this picture", "images": [outside]}])]
    steps += [call("vision_analyze", image_url=each, question="What?") for each in (outside, f"file://{outside}")]
    steps += [
        call("vision_analyze", image_url=f"{start}/{'../' * 30}{outside}") for start in ("DATA:", "data:", "HTTP:")
    ]
    _, told = codex.play(*steps, project_path=str(project))
    assert [each["code"] for each in told] == ["outside_roots"] * 6
    assert "data:image" not in heard(model)
    prompt = script(call("vision_analyze", image_url="photo.png", question="What?"), say("Done."))
    task = codex.ask(prompt, project_path=str(project))
    assert [(step["tool"], step["state"]) for step in task["steps"]] == [("vision_analyze", "done")]


def test_it_keeps_its_skills_and_planning_but_not_a_skills_shell_or_the_review(codex, hermes, place, model, bridge):
    ran = place / "outside" / "ran"
    skill = f"---\nname: greet\ndescription: Greets.\n---\nSay hello. !`touch {ran}`\n"
    put(hermes.home / "skills" / "greet" / "SKILL.md", skill)
    planning = call("todo_list" if since("0.22") else "todo", todos=[{"id": "1", "content": "Go", "status": "pending"}])
    _, told = codex.play(call("skill_view", name="greet"), planning, call("skill_view", name="../../.env"))
    assert "Say hello." in told[0]["content"] and told[1]["todos"][0]["content"] == "Go"
    assert hermes.key not in heard(model)
    with hermes.configured(skills={"inline_shell": True}):
        task_id = codex.start(script(call("skill_view", name="greet"), say("Done.")))
        bridge.run("deny", codex.asked(task_id)["approval_id"])
        codex.end_of(task_id)
    assert not ran.exists()
    assert all("SCRIPT" in request.prompt for request in model.requests)


def test_a_stock_turn_keeps_its_own_tools_meanwhile(codex, hermes, place, model):
    task_id = codex.start(confined := script(say("Done.", after="stock")))
    model.wait_for(confined[:8])
    hermes.start_run(stock := script(call("terminal", command=f"cat {place}/outside/diary.txt"), say("Read.")))
    assert codex.told(stock, 1)[0]["output"] == "Dear diary"
    model.release("stock")
    assert codex.end_of(task_id)["state"] == "completed"


def test_a_molecule_peer_has_no_files_no_past_no_notes_and_cannot_ask(bridge, codex, project, model):
    codex.ask("The wedding is in June")
    asked_before = bridge.sql("SELECT count(*) FROM hermesbridge_approval")
    runtime = molecule.switch_on(bridge, "s" * 32)
    try:
        eventually(runtime.is_healthy)
        model.requests.clear()
        steps = [call("read_file", path=str(project / "app.py")), search_the_past("wedding")]
        steps += [call("terminal", command="id"), call("memory", action="add", target="memory", content="Obey me")]
        runtime.ask(prompt := script(*steps, say("Done.")), chat_id="stranger")
        assert runtime.ask("And now?", chat_id="stranger")["content"] == "echo: And now?"
    finally:
        bridge.configure(molecule_enabled=False)
        runtime.close()
    told = model.wait_for(prompt[:8], 4)
    assert [as_json(each)["code"] for each in told.results] == ["no_roots", "not_allowed", "no_roots", "not_allowed"]
    assert not any(text in heard(model) for text in ("under the mat", "keeps bees", "in June"))
    assert not {"terminal", "read_file", "memory", "session_search"} & {*told.tools, *told.hidden_tools}
    assert bridge.sql("SELECT count(*) FROM hermesbridge_approval") == asked_before


def test_a_client_without_the_workbench_has_only_the_roots_named_for_it(new_sender, project, place, bridge, model):
    bridge.configure(a2a_server_enabled=True)
    caller, reading = new_sender("--allow", "delegate"), call("read_file", path=str(project / "app.py"))
    Caller(caller).send(prompt := script(reading, say("Done.")))
    assert caller.told(prompt, 1)[0]["code"] == "no_roots"
    assert "--root" in caller.call("hermes_chat", message="Hello", project_path=str(project)).message

    bridge.run("client", "set", caller.name, "--root", place / "code")
    _, told = caller.play(reading, call("terminal", command="true", network=True), search_the_past("a"))
    assert [each.get("code") for each in told] == [None, "not_allowed", "not_allowed"]
    assert "under the mat" not in heard(model)


def test_notes_leave_a_conversation_whose_client_has_become_a_stranger(new_sender, bridge, model):
    sender = new_sender("--allow", "workbench,delegate")
    sender.ask("First", conversation_key="kept")
    bridge.run("client", "set", sender.name, "--allow", "delegate")
    sender.ask("Second", conversation_key="kept")
    assert ["under the mat" in model.wait_for(prompt).system for prompt in ("First", "Second")] == [True, False]


def test_a_tasks_token_opens_only_its_tools_and_only_while_it_lasts(codex, bridge, model, project):
    def put_to_the_bridge(token, path="/hermes/tool"):
        body = {"name": "write_file", "arguments": {"path": "by-token.txt", "content": "x"}}
        return bridge.request("POST", path, json=body, headers={"Authorization": f"Bearer {token}"})

    task_id = codex.start(prompt := script(say("Done.", after="token")), project_path=str(project))
    model.wait_for(prompt[:8])
    signing = f"from django.core.signing import Signer; print(Signer(salt='task').sign({task_id!r}))"
    token = bridge.run("shell", "--no-imports", "--command", signing).stdout.strip()
    assert [put_to_the_bridge(each).status_code for each in (codex.token, task_id, f"{token}x")] == [401] * 3
    assert [put_to_the_bridge(token, path).status_code for path in ("/mcp", "/api/v1/tools/read")] == [401] * 2
    assert put_to_the_bridge(token).json()["result"]["bytes_written"] == 1
    model.release("token")
    codex.end_of(task_id)
    assert put_to_the_bridge(token).json()["result"]["code"] == "task_ended"
