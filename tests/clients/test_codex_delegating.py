"""Real Codex hands real Hermes a piece of work, corrects it, reads its report and takes its changes back."""

import json
import re

from tests.support.codex import Codex
from tests.support.hermes import since
from tests.support.model import call, say

CORRECTION = "Call it a summary, not a report."


def write_a_report(request):
    """Read the attachment, and write up what it says under relative names, heeding a correction if one has come."""
    said = json.dumps(request.messages)
    results = [message["content"] for message in request.messages if message["role"] == "tool"]
    if not results:
        attached = re.search(r"^- (\S+)", request.prompt, re.MULTILINE)[1]
        step = call("terminal", command=f"cat {attached}; echo mended >> importer.py") | {"after": "corrected"}
    elif len(results) == 1:
        heading = "Summary" if CORRECTION in said else "Report"
        step = call("write_file", path="REPORT.md", content=f"{heading}: {re.search(r'row .. is bad', results[0])[0]}")
    else:
        step = say("It is in REPORT.md.")
    return [step] * 3


def test_codex_delegates_with_a_file_corrects_reads_the_report_and_undoes(bridge, new_hermes, model, tmp_path):
    hermes, installed, project = new_hermes().enable_api(), Codex(tmp_path), tmp_path.resolve() / "project"
    project.mkdir()
    (project / "importer.py").write_text("broken\n", encoding="utf-8")
    (project / "import.log").write_text("row 17 is bad\n", encoding="utf-8")
    before = {file.name: file.read_bytes() for file in project.iterdir()}
    bridge.env |= {"CODEX_HOME": str(installed.home), "HERMES_HOME": str(hermes.home)}
    bridge.configure(hermes_bin=str(hermes.binary), read_only=False, allow_patch=True)
    bridge.run("root", "add", project)
    bridge.run("connect", "hermes")
    bridge.run("connect", "codex")
    hermes.start()
    model.improvise = write_a_report

    with installed.running() as codex:

        def ask(tool, **arguments):
            return json.loads(codex.call(tool, **arguments))

        work = {"project_path": str(project), "attachments": ["import.log"], "title": "Mend the importer"}
        task_id = ask("hermes_chat", message="Mend it, and write a report.", mode="async", **work)["bridge_task_id"]
        model.wait_for("Mend it")
        steered = ask("hermes_task_steer", task_id=task_id, message=CORRECTION)
        assert steered["delivered"] if since("0.20") else steered["error"]["code"] == "steer_unsupported"
        model.release("corrected")

        task = ask("hermes_task_wait", task_id=task_id, timeout=55)
        assert (task["state"], task["result"], task["title"]) == ("completed", "It is in REPORT.md.", work["title"])
        assert task.get("corrections") == ([{"state": "read"}] if since("0.20") else None)
        assert task["files"] == [
            {"path": str(project / "REPORT.md"), "action": "add"},
            {"path": str(project / "importer.py"), "action": "update"},
        ]
        heading = "Summary" if since("0.20") else "Report"
        assert codex.call("read", paths=["REPORT.md"]) == f"1\t{heading}: row 17 is bad"
        assert "+mended" in ask("changes", change_id=task["change_id"])["diff"]
        assert ask("undo_patch", change_id=task["change_id"])["ok"]
    assert {file.name: file.read_bytes() for file in project.iterdir()} == before
