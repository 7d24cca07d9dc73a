"""A task does its work through the gate, and is one piece of work."""

import json
import re
import subprocess

import psutil
import pytest

from tests.support.files import put
from tests.support.hermes import since
from tests.support.model import call, say, script
from tests.support.processes import eventually, working_in
from tests.support.workers import Agents

pytestmark = pytest.mark.needs("bwrap", "rg")

LOOP = "while true; do echo more >> log.txt; sleep 0.1; done"


def process(action, **arguments):
    return call("process_manage" if since("0.22") else "process", action=action, **arguments)


def head_of(folder):
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and ".git" not in file.parts)
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def test_the_file_tools_answer_in_hermess_shapes(codex, project):
    app, new = str(project / "app.py"), str(project / "src" / "new.py")
    task, told = codex.play(
        call("read_file", path="app.py"),
        call("read_file", path="app.py", offset=2, limit=1),
        call("write_file", path="src/new.py", content="two é\n"),
        call("patch", path="app.py", old_string="three", new_string="3"),
        call("search_files", pattern="tw.", context=1, file_glob="app.*"),
        call("search_files", pattern="two", output_mode="count"),
        call("search_files", pattern="*.py", target="files", limit=1, offset=1),
        call("patch", mode="patch", patch="*** Begin Patch\n*** Move File: src/new.py -> lib/old.py\n*** End Patch"),
        call("patch", path="app.py", old_string="four", new_string="4"),
        project_path=str(project),
    )
    assert told[0] == {"content": "1|one\n2|two\n3|three", "truncated": False}
    assert (told[1]["content"], told[1]["truncated"], told[1]["next_offset"]) == ("2|two", True, 3)
    assert told[2] == {"bytes_written": 7, "files_modified": [new]}
    assert (told[3]["success"], told[3]["files_modified"]) == (True, [app])
    assert "-three\n+3" in told[3]["diff"]
    lines = [{"path": app, "line": number, "content": text} for number, text in enumerate(("one", "two", "3"), 1)]
    assert told[4] == {"total_count": 1, "matches": lines}
    assert told[5] == {"total_count": 2, "counts": {app: 1, new: 1}}
    assert told[6] == {"total_count": 2, "files": [new]}
    assert told[7]["success"] and (project / "lib" / "old.py").is_file()
    assert "app.py" in told[8]["error"]
    assert [step["state"] for step in task["steps"]] == ["done"] * 8 + ["failed"]


def test_odd_names_loose_hints_and_no_change_come_out_right(codex, project):
    notes = put(project / "2024-01-15- notes:3: a.md", "needle\n")
    hinted = "*** Begin Patch\n*** Update File: app.py\n@@ near the top @@\n one\n-two\n+2\n*** End Patch"
    task, told = codex.play(
        call("search_files", pattern="needle"),
        call("patch", mode="patch", patch=hinted),
        call("write_file", path=notes.name, content="needle\n"),
        call("read_file", path=".", limit=1),
        call("terminal", command="true", workdir="/"),
        project_path=str(project),
    )
    assert told[0]["matches"] == [{"path": str(notes), "line": 1, "content": "needle"}]
    assert (told[1]["success"], told[2]["bytes_written"], told[3]["next_offset"]) == (True, 7, 2)
    assert [step["state"] for step in task["steps"]] == ["done"] * 4 + ["failed"]


def test_the_rest_of_a_long_result_can_be_read_but_only_in_its_own_turn(codex, project, model, monkeypatch):
    def play(request):
        if request.prompt.startswith("Write at length"):
            return [say("".join(f"finding {number}\n" for number in range(6000)))]
        if not request.prompt.startswith("Gather"):
            return None
        if not request.results:
            return [call("delegate_task", goal="Write at length about it")]
        paths.append(re.search(r'read_file path=\\"([^\\]+)', request.results[0])[1])
        return [None, call("read_file", path=paths[0], offset=3001, limit=1), say("Done.")]

    paths = []
    monkeypatch.setattr(model, "improvise", play)
    codex.ask("Gather the findings")
    assert "finding 3000" in codex.told("Gather t", 2)[1]["content"]
    assert codex.play(call("read_file", path=paths[0]))[1][0]["code"] == "outside_roots"


def test_a_rate_limit_does_not_cut_the_wait_for_a_command(new_sender, bridge, model):
    sender = new_sender("--allow", "workbench,delegate", "--rate-limit", "2")
    sender.start(prompt := script(call("terminal", command="printf 'Ready? '; sleep 3; echo yes"), say("Done.")))
    assert sender.told(prompt, 1) == [{"output": "Ready? yes", "exit_code": 0, "error": None}]


@pytest.mark.hermes(since="0.22")
def test_a_tool_that_is_shown_on_request_is_described_as_it_works_here(codex):
    _, [told] = codex.play(call("tool_describe", names=["process_manage"]))
    assert told["tools"]["process_manage"]["description"].startswith("Follow a command")


def test_the_terminal_and_code_run_in_the_sandbox_in_the_project(codex, project, model):
    (project / "sub").mkdir()
    task, told = codex.play(
        call("terminal", command="pwd; cat; exit 3"),
        call("terminal", command="pwd", workdir="sub"),
        call("terminal", command="sleep 600", timeout=1),
        call("execute_code", code="import os\nprint('it\\'s', os.path.basename(os.getcwd()))"),
        project_path=str(project),
    )
    assert told[0] == {"output": str(project), "exit_code": 3, "error": None}
    assert told[1]["output"] == str(project / "sub")
    assert told[2]["exit_code"] == 124
    assert told[3] == {"status": "success", "output": f"it's {project.name}", "exit_code": 0}
    stored = codex.bridge.sql("SELECT sandboxed FROM tools_process WHERE task_id = ?", task["task_id"])
    assert stored == [(1,)] * 4
    tools = {tool["function"]["name"]: tool["function"] for tool in model.requests[-1].body["tools"]}
    assert "cd and export do not last" in tools["terminal"]["description"]
    assert {"command", "background", "workdir"} <= set(tools["terminal"]["parameters"]["properties"])


def test_a_background_process_can_be_driven_and_ends_with_its_task(codex, project, model, monkeypatch):
    def drive(request):
        if "Drive it" not in request.prompt:
            return None
        name = json.loads(request.results[0])["session_id"] if request.results else ""
        return [
            call("terminal", command="read word; echo got $word; read more; exit 4", background=True),
            call("terminal", command=LOOP, background=True),
            process("submit", session_id=name, data="this"),
            process("close", session_id=name[5:11]),
            process("wait", session_id=name),
            process("log", session_id=name),
            process("list"),
            say("Done."),
        ]

    monkeypatch.setattr(model, "improvise", drive)
    task = codex.ask("Drive it", project_path=str(project))
    *_, waited, log, listed = codex.told("Drive it", 7)
    assert (waited["status"], waited["exit_code"], log["output"]) == ("exited", 4, "got this")
    assert [each["status"] for each in listed["processes"]] == ["exited", "running"]
    assert working_in(project) == []
    assert task["files"] == [{"path": str(project / "log.txt"), "action": "add"}]


def test_one_change_stands_for_all_of_it_and_spares_what_the_owner_and_the_client_did(codex, project, model, bridge):
    before, head = contents(project), head_of(project)
    prompt = script(
        call("patch", path="app.py", old_string="one", new_string="1"),
        call("terminal", command="echo four >> app.py; git commit -qam Mend"),
        call("write_file", path="REPORT.md", content="Mended.\n") | {"after": "meanwhile"},
        say("Done."),
    )
    task_id = codex.start(prompt, project_path=str(project), title="Mend it")
    model.wait_for(prompt[:8], 2)
    put(project / "mine.txt", "The owner's")
    own = codex.call("write_file", path=str(project / "own.txt"), content="The client's").json["change_id"]
    model.release("meanwhile")
    task = codex.end_of(task_id)

    files = {file["path"].removeprefix(f"{project}/"): file["action"] for file in task["files"]}
    assert files == {"REPORT.md": "add", "app.py": "update", ".git": "update"}
    shown = codex.call("changes", change_id=task["change_id"]).text
    assert f"task: Mend it\nProject: {project}\n" in shown
    assert all(line in shown for line in ("-one", "+1", "+four", "+Mended."))
    listed = [change["change_id"] for change in codex.call("changes").json["changes"]]
    assert listed[:2] == [task["change_id"], own]
    assert "Mended." in bridge.admin.get(f"tools/change/{task['change_id']}/change/")
    eventually(lambda: len(bridge.sql("SELECT 1 FROM hermesbridge_auditrecord WHERE links LIKE ?", f"%{task_id}%")) > 3)

    undone = codex.call("undo_patch", change_id=task["change_id"]).json
    assert contents(project) == before | {"mine.txt": b"The owner's", "own.txt": b"The client's"}
    assert head_of(project) == head
    assert codex.call("undo_patch", change_id=task["change_id"]).code == "already_undone"
    now = codex.call("hermes_task_get", task_id=task_id).json
    assert (now["files"], "has been undone" in now["files_note"]) == ([], True)
    assert codex.call("undo_patch", change_id=undone["undo_id"]).json["ok"]
    assert codex.call("hermes_task_get", task_id=task_id).json["files"] == task["files"]
    bridge.run("undo", "--task", task_id, "--path", project / "REPORT.md")
    now = codex.call("hermes_task_get", task_id=task_id).json
    assert (len(now["files"]), now["files_note"].startswith("Part of")) == (2, True)
    assert (project / "app.py").read_text(encoding="utf-8") == "1\ntwo\nthree\nfour\n"


def test_it_starts_in_the_default_folder_and_is_told_the_projects_instructions(codex, project, place, model):
    task, _ = codex.play(call("write_file", path="REPORT.md", content="Here"))
    assert (task["project_path"], (place / "code" / "REPORT.md").is_file()) == (str(place / "code"), True)
    assert codex.call("undo_patch", change_id=task["change_id"]).json["ok"]

    put(project / "AGENTS.md", "Always use tabs.")
    codex.play(call("delegate_task", goal="Look around"), project_path=str(project))
    for request in (model.requests[-1], model.wait_for("Look around"), model.turns("Look around")[-1]):
        assert "Always use tabs." in request.system and "Outside rules" not in request.system
    assert "fond of puns" in model.requests[-1].system and "under the mat" in model.requests[-1].system


def test_attachments_can_be_read_and_not_changed(codex, project, model, monkeypatch):
    def use_it(request):
        path = request.prompt.rpartition("\n- ")[2].partition(" (sent")[0]
        reading = [call("read_file", path=path), call("terminal", command=f"cat {path}; ls {path}/../.. ; rm {path}")]
        return [*reading, call("write_file", path=path, content="Mine"), say("Done.")]

    monkeypatch.setattr(model, "improvise", use_it)
    codex.ask("Attached", attachments=[str(project / "app.py")])
    read, command, written = codex.told("Attached", 3)
    assert read["content"].startswith("1|one") and command["output"].startswith("one\ntwo")
    assert "Read-only file system" in command["output"] and written["code"] == "read_only"


@pytest.mark.parametrize("how", ["cancel", "kill switch", "revoke"])
def test_stopping_it_stops_all_that_it_started(how, new_sender, project, bridge):
    sender = new_sender("--allow", "workbench,delegate")
    looping = call("terminal", command=LOOP, background=True), call("terminal", command=f"touch began; {LOOP}")
    prompt = script(*looping, say("Never said.", after="never"))
    task_id = sender.start(prompt, project_path=str(project))
    eventually((project / "began").exists)
    if how == "cancel":
        sender.cancel(task_id)
    else:
        bridge.run(
            *(("config", "set", "read_only", "true") if how == "kill switch" else ("client", "revoke", sender.name))
        )
    ended = "SELECT change_id FROM a2a_task WHERE public_id = ? AND state = 'canceled'"
    [(change_id,)] = eventually(lambda: bridge.sql(ended, task_id))
    assert working_in(project) == []
    bridge.run("undo", change_id)
    assert sorted(contents(project)) == [".env", "app.py"]


def test_a_pause_lets_it_finish_and_its_token_outlasts_a_restart(codex, project, bridge, model):
    writes = [call("write_file", path=f"{name}.txt", content=name) for name in "abc"]
    prompt = script(writes[0], writes[1] | {"after": "paused"}, writes[2] | {"after": "killed"}, say("Done."))
    task_id = codex.start(prompt, project_path=str(project))
    model.wait_for(prompt[:8], 1)
    bridge.configure(paused=True)
    model.release("paused")
    model.wait_for(prompt[:8], 2)
    bridge.configure(paused=False)
    bridge.kill()
    model.release("killed")
    bridge.start()
    task = codex.end_of(task_id)
    assert (task["state"], [file["path"][-5:] for file in task["files"]]) == ("completed", ["a.txt", "b.txt", "c.txt"])


@pytest.mark.parametrize("flags", [(), ("--unconfined",)])
def test_a_worker_works_in_its_folder_whatever_hermess_settings_name(flags, new_sender, bridge, place, model):
    bridge.run("config", "set", "agents_enabled", "true")
    sender = new_sender("--allow", "workbench,workers", *flags)
    steps = (
        call("terminal", command=f"pwd > worker.txt; cat {place}/outside/diary.txt"),
        say("Done.", after=sender.name),
    )
    agents, prompt = Agents(sender), script(*steps)
    worker_id = agents.spawn(prompt)
    [told] = sender.told(prompt, 1)
    assert prompt[:8] not in str([process.info for process in psutil.process_iter(["cmdline"])])
    model.release(sender.name)
    worker = agents.ended(worker_id)
    assert ("Dear diary" in told["output"]) == bool(flags)
    assert (place / "code" / "worker.txt").read_text(encoding="utf-8") == f"{place / 'code'}\n"
    assert (worker["state"], worker["report"], worker["usage"]["api_calls"]) == ("completed", "Done.", 2)
    assert sender.call("undo_patch", change_id=worker["change_id"], paths=[str(place / "code")]).json["ok"]
    assert not (place / "code" / "worker.txt").exists()


def test_an_unconfined_task_is_one_piece_of_work_too(new_sender, project, bridge, place):
    sender = new_sender("--allow", "workbench,delegate", "--unconfined")
    before = contents(project)
    task, told = sender.play(
        call("terminal", command=f"echo own >> app.py; cat {place}/outside/diary.txt"),
        call("mcp__chatbridge__edit", paths=["app.py"], old="one", new="1"),
        call("mcp__chatbridge__write_file", path="bridged.txt", content="Here"),
        call("mcp__chatbridge__exec_command", cmd=LOOP, yield_time_ms=500),
        call("terminal", command="sleep 600", background=True),
        project_path=str(project),
    )
    assert "Dear diary" in told[0]["output"] and "project_warning" not in task
    assert [file["path"] for file in task["files"]] == [str(project / n) for n in ("app.py", "bridged.txt", "log.txt")]
    eventually(lambda: not working_in(project))
    assert sender.call("undo_patch", change_id=task["change_id"]).code == "owner_only"
    bridge.run("undo", task["change_id"], "--path", project)
    assert contents(project) == before

    task_id = sender.start(script(call("terminal", command=LOOP), say("No.", after="never")), project_path=str(project))
    eventually((project / "log.txt").exists)
    bridge.run("config", "set", "read_only", "true")
    assert sender.end_of(task_id)["state"] == "canceled"
    eventually(lambda: not working_in(project))
    assert sender.call("hermes_chat", message="Again").code == "read_only"
