"""Unconfined tasks in a project, with files and corrections, on real Hermes."""

import base64
import io
import json
import re

import pytest
from PIL import Image
from ruamel.yaml import YAML

from tests.support.delegating import Delegate, new_name
from tests.support.model import call, drip, say, script
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def root(bridge, tmp_path_factory):
    root = tmp_path_factory.mktemp("root").resolve()
    bridge.add_root(root)
    bridge.configure(read_only=False, allow_patch=True)
    return root


@pytest.fixture
def project(root):
    (folder := root / new_name()).mkdir()
    return folder


@pytest.fixture(scope="module")
def coder(bridge):
    return Delegate(bridge, "coder", "--allow", "delegate,workbench", "--unconfined")


def steer(client, task_id, message):
    return client.call("hermes_task_steer", task_id=task_id, message=message).json


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def test_a_turn_works_in_its_project_through_a_restart_and_what_it_changed_is_undone(bridge, coder, model, project):
    (project / "kept.txt").write_text("old\n")
    (project / "gone.txt").write_text("old\n")
    before, key, gate = contents(project), new_name(), new_name()
    command = "echo new > kept.txt; mv gone.txt moved.txt; echo more >> moved.txt"
    prompt = script(
        call("terminal", command=command), call("write_file", path="report.md", content="Done."), say("ok", after=gate)
    )
    task_id = coder.start(prompt, project_path=str(project), conversation_key=key, title="Tidy\nup")
    assert str(project) in model.wait_for(prompt, 2).system
    coder.until(task_id, lambda task: [step["state"] for step in task["steps"]] == ["done", "done"])
    bridge.kill()
    bridge.start()
    model.release(gate)

    task = coder.end_of(task_id)
    assert (task["title"], task["project_path"], task.get("project_warning")) == ("Tidy up", str(project), None)
    assert [step["tool"] for step in task["steps"]] == ["terminal", "write_file"]
    assert task["steps"][1]["preview"] == "report.md"
    assert {file["path"].rpartition("/")[2]: file["action"] for file in task["files"]} == {
        "kept.txt": "update",
        "gone.txt": "delete",
        "moved.txt": "add",
        "report.md": "add",
    }
    assert "+Done." in coder.call("changes", change_id=task["change_id"]).text
    bridge.run("undo", task["change_id"], "--path", project)
    assert contents(project) == before

    def folder_of(**arguments):
        task = coder.ask(script(call("terminal", command="pwd")), **arguments)
        assert (task["files"], task["change_id"]) == ([], None)
        return json.JSONDecoder().raw_decode(task["result"])[0]["output"]

    assert folder_of(conversation_key=key) == str(project)
    assert folder_of() == str(project.parent)


def test_turns_that_overlap_keep_to_their_own_projects_and_a_conversation_can_move(coder, model, project):
    here, there, key, gate = project / "é b", project / "there", new_name(), new_name()
    for folder in (here, there):
        folder.mkdir()

    def leave(name):
        return call("write_file", path=f"{name}.md", content="x"), call("terminal", command=f"touch {name}.txt; cd /")

    def changed(task):
        return sorted(file["path"].removeprefix(f"{project}/") for file in task["files"])

    (here / "old.txt").write_text("x\n")
    patch = "*** Begin Patch\n*** Add File: first.py\n+x = 1\n*** Move File: old.txt -> new.txt\n*** End Patch"
    searching = call("search_files", pattern="*.txt", target="files") | {"after": gate}
    prompt = script(searching, call("patch", mode="patch", patch=patch), *leave("first"))
    first = coder.start(prompt, project_path=str(here), conversation_key=key)
    model.wait_for(prompt)
    assert changed(coder.ask(script(*leave("other")), project_path=str(there))) == ["there/other.md", "there/other.txt"]
    model.release(gate)
    names = ("first.md", "first.py", "first.txt", "new.txt", "old.txt")
    assert changed(coder.end_of(first)) == [f"é b/{name}" for name in names]
    assert re.findall(r"\w+\.txt", model.wait_for(prompt, 1).results[0]) == ["old.txt"]
    moved = coder.ask(script(*leave("moved")), project_path=str(there), conversation_key=key)
    assert changed(moved) == ["there/moved.md", "there/moved.txt"]


def test_attachments_arrive_as_they_were_sent_and_a_cancel_keeps_the_text_so_far(bridge, hermes, coder, model, project):
    notes, picture, key = project / "my notes.txt", project / "plan.png", new_name()
    notes.write_text("as sent")
    Image.new("RGB", (8, 8), "red").save(picture)
    first = coder.start(script(drip("So far", " and more", after=new_name())), conversation_key=key)
    coder.until(first, lambda task: (task["progress"] or {}).get("text"))
    prompt = new_name()
    second = coder.start(prompt, conversation_key=key, attachments=[str(notes), str(picture)])
    assert first in coder.get(second)["waiting_for"]
    notes.write_text("changed while it waited")

    def read_the_first(request):
        found = prompt in request.prompt and re.search(r"^- (\S+)", request.prompt, re.MULTILINE)
        return [call("terminal", command=f"cat {found[1]}")] if found else None

    with (
        pytest.MonkeyPatch.context() as patch,
        hermes.configured(model=dict(YAML().load(hermes.home / "config.yaml")["model"]) | {"supports_vision": True}),
    ):
        patch.setattr(model, "improvise", read_the_first)
        assert coder.cancel(first)["result"] == "So far"
        task = coder.call("hermes_task_wait", task_ids=[second], timeout=80).json
    assert "as sent" in task["result"]
    [url] = re.findall(r"data:image/png;base64,([^\"]+)", json.dumps(model.wait_for(prompt).messages))
    assert Image.open(io.BytesIO(base64.b64decode(url))).getpixel((0, 0)) == (255, 0, 0)
    # They are erased just after the end is committed, and the reply can come first.
    eventually(lambda: not list((bridge.home / "attachments").iterdir()), "the copies to be erased")
    page = bridge.admin.get(coder.page(second))
    assert prompt in page
    assert "1-my_notes.txt" in page


@pytest.mark.hermes(since="0.20")
def test_a_correction_is_sent_once_and_the_task_says_whether_it_was_read(coder, model, proxy):
    early, late, prompt = new_name(), new_name(), new_name()

    def play(request):
        if "Use blue." in json.dumps(request.messages):
            return [say("Blue it is.", after=late)] * 2
        return [call("terminal", command="true") | {"after": early}]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "improvise", play)
        task_id = coder.start(prompt)
        assert steer(coder, task_id, "Use blue.")["delivered"] is True
        assert steer(coder, task_id, "Use blue.")["deduplicated"]
        lost = proxy.spoil("/steer", "lose_reply")
        assert [steer(coder, task_id, "Be brief.")["delivered"] for _ in range(2)] == [None, None]
        assert len(lost.hits) == 1
        model.release(early)
        heard = eventually(lambda: next((r for r in model.requests if "Use blue." in json.dumps(r.messages)), None))
        assert [json.dumps(heard.messages).count(text) for text in ("Use blue.", "Be brief.")] == [1, 1]
        assert steer(coder, task_id, "No, green.")["delivered"] is True
        model.release(late)
        assert coder.end_of(task_id)["result"] == "Blue it is."
    after = steer(coder, task_id, "And red.")
    assert (after["ok"], after["delivered"]) == (True, False)
    assert after["corrections"] == [
        {"state": "read"},
        {"state": "read"},
        {"state": "missed", "message": "No, green."},
        {"state": "missed", "message": "And red."},
    ]


@pytest.mark.hermes(before="0.20")
def test_a_hermes_that_cannot_be_steered_says_so_and_works_on(coder, model):
    gate = new_name()
    task_id = coder.start(script(say("Unmoved.", after=gate)))
    refusal = coder.rest("POST", f"tasks/{task_id}/steer", json={"message": "Use blue."})
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (409, "steer_unsupported")
    model.release(gate)
    assert coder.end_of(task_id)["result"] == "Unmoved."
