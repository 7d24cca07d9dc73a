"""Real Codex hands real Hermes a piece of work, looks at what it did, and takes that back."""

import json
import re
import subprocess

from tests.support.codex import Codex
from tests.support.confined import make_repository, set_up
from tests.support.hermes import since
from tests.support.model import call, say, script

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
    set_up(bridge, hermes, project)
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
        assert "+mended" in codex.call("changes", change_id=task["change_id"])
        assert ask("undo_patch", change_id=task["change_id"])["ok"]
    assert {file.name: file.read_bytes() for file in project.iterdir()} == before


def test_after_setup_alone_hermes_fixes_tests_and_commits_and_codex_takes_it_back(bridge, new_hermes, model, tmp_path):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=project, text=True)

    test = "from calc import add\nimport unittest\n\n\nclass Adding(unittest.TestCase):\n    def test_add(self):\n"
    files = {"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": f"{test}        assert add(2, 3) == 5\n"}
    project = make_repository(tmp_path.resolve() / "project", **files, **{".gitignore": "__pycache__/\n"})
    hermes, installed, history = new_hermes().enable_api(), Codex(tmp_path), git("log", "--oneline")
    bridge.env |= {"CODEX_HOME": str(installed.home), "HERMES_HOME": str(hermes.home)}
    set_up(bridge, hermes, project)
    hermes.env["HOME"] = bridge.env["HOME"]  # Its relay starts the bridge, which must find the owner's name for git.
    hermes.start()
    model.improvise = lambda _request: None
    suite = call("terminal", command="python3 -B -m unittest")
    fix = call("patch", path="calc.py", old_string="a - b", new_string="a + b")
    prompt = script(suite, fix, suite, call("terminal", command="git commit -qam 'Fix add'"), say("Fixed."))

    with installed.running() as codex:

        def ask(tool, **arguments):
            return json.loads(codex.call(tool, **arguments))

        task = ask("hermes_task_wait", task_id=ask("hermes_chat", message=prompt, mode="async")["task_id"], timeout=55)
        red, _, green, committed = map(json.loads, model.wait_for(prompt, 4).results)
        assert (task["result"], red["exit_code"], green["exit_code"], committed["exit_code"]) == ("Fixed.", 1, 0, 0)
        assert "Fix add" in git("log", "--oneline")
        assert "+    return a + b" in codex.call("changes", change_id=task["change_id"])
        assert ask("undo_patch", change_id=task["change_id"])["ok"]
    assert (git("log", "--oneline"), git("status", "--porcelain")) == (history, "")
    assert bridge.sql("SELECT DISTINCT sandboxed FROM tools_process") == [(1,)]
    assert bridge.sql("SELECT count(*) FROM hermesbridge_approval") == [(0,)]
