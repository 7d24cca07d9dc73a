"""An unconfined task starts only where it can be undone, and its change ends when Hermes does. On real Hermes."""

import os

import pytest

from tests.support.delegating import Delegate, new_name
from tests.support.files import put
from tests.support.model import call, say, script


@pytest.fixture
def project(bridge, tmp_path):
    bridge.add_root(tmp_path)
    yield tmp_path
    bridge.run("root", "remove", tmp_path)
    bridge.configure(undo_megabytes=8192)


@pytest.fixture(scope="module")
def coder(bridge):
    return Delegate(bridge, "undoer", "--allow", "delegate,workbench", "--unconfined")


def names_in(task):
    return {os.path.basename(file["path"]) for file in task["files"]}


def test_the_owner_is_asked_once_about_a_root_with_gaps(bridge, coder, model, project):
    bridge.configure(undo_megabytes=4)
    put(project / "film.mp4", os.urandom(2 * 1024**2))
    prompts = [script(call("terminal", command=f"touch {name}"), say(new_name())) for name in "abc"]
    ids = [coder.start(prompt, project_path=str(project)) for prompt in prompts]
    asked = [coder.until(task_id, lambda task: task.get("approval"))["approval"]["approval_id"] for task_id in ids]
    assert [model.turns(prompt) for prompt in prompts] == [[], [], []]
    assert "film.mp4 (too large)" in bridge.run("approvals", "--json").stdout
    bridge.run("deny", asked[0])
    assert coder.end_of(ids[0])["error"]["code"] == "approval_denied"
    bridge.run("approve", asked[1])
    assert [coder.end_of(task_id)["state"] for task_id in ids[1:]] == ["completed", "completed"]
    assert names_in(coder.ask(script(call("terminal", command="touch d")), project_path=str(project))) == {"d"}
    assert not (project / "a").exists()


def test_what_the_owner_writes_after_hermes_is_killed_is_not_the_tasks(coder, model, hermes, project):
    prompt = script(call("terminal", command="touch half"), say("Never.", after=new_name()))
    task_id = coder.start(prompt, project_path=str(project))
    model.wait_for(prompt, step=1)
    hermes.kill()
    try:
        coder.reaches(task_id, "outcome_unknown")
        put(project / "the owner's")
    finally:
        hermes.start()
    coder.cancel(task_id)
    assert names_in(coder.until(task_id, lambda task: task["files"])) == {"half"}


def test_what_hermes_writes_while_it_only_seems_gone_is_the_tasks(coder, model, proxy, project):
    gate = new_name()
    steps = call("terminal", command="touch first"), call("terminal", command="touch second") | {"after": gate}
    prompt = script(*steps, say("Done."))
    task_id = coder.start(prompt, project_path=str(project))
    model.wait_for(prompt, step=1)
    proxy.spoil("GET /v1/runs", 404, times=1000)
    proxy.cut_streams()
    coder.reaches(task_id, "outcome_unknown")
    model.release(gate)
    model.wait_for(prompt, step=2)
    proxy.reset()
    assert names_in(coder.end_of(task_id)) == {"first", "second"}
