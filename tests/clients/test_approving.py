"""Real clients have commands approved: from the terminal, and through their own prompts."""

import json
import shlex

from tests.support import claude_code
from tests.support.approvals import set_up_asking, waiting


def answered(bridge):
    return bridge.sql("SELECT state, answered_by FROM hermesbridge_approval ORDER BY id")


def test_claude_code(bridge):
    project, asked = set_up_asking(bridge), bridge.folder / "asked.json"
    bridge.run("connect", "claude-code")
    bridge.start()

    def run(name, milliseconds=30_000):
        return "exec_command", {"cmd": f"echo ran | tee -a {name}", "yield_time_ms": milliseconds}

    def approve_in_the_terminal(results):
        [request] = waiting(bridge)
        assert not (project / "first").exists()
        bridge.run("approve", request["id"])
        return "write_stdin", {"session_id": json.loads(results[-1])["session_id"], "yield_time_ms": 30_000}

    def trust_its_prompt(_):
        bridge.sql("UPDATE hermesbridge_client SET ask_in_client = 1")
        return run("second")

    # The hook stands where the user would: it is given the prompt, and answers it.
    yes = {"hookSpecificOutput": {"hookEventName": "Elicitation", "action": "accept", "content": {"allow": True}}}
    hook = {"type": "command", "command": f"cat > {shlex.quote(str(asked))}; echo {shlex.quote(json.dumps(yes))}"}
    flags = ["--settings", json.dumps({"hooks": {"Elicitation": [{"hooks": [hook]}]}})]
    steps = run("first", 0), approve_in_the_terminal, trust_its_prompt
    _, *ends = claude_code.play(bridge.folder / "user", project, *steps, flags=flags).results
    assert [(end["output"], end["exit_code"]) for end in map(json.loads, ends)] == [("ran\n", 0)] * 2
    assert "| echo ran | tee -a second" in json.loads(asked.read_bytes())["message"]

    [unattended] = claude_code.play(bridge.folder / "user", project, run("third")).results
    assert "approval_denied" in unattended
    assert {file.name: file.read_bytes() for file in project.iterdir()} == {"first": b"ran\n", "second": b"ran\n"}
    assert answered(bridge) == [
        ("approved", "the owner, in the terminal"),
        ("approved", "the prompt of claude-code"),
        ("denied", "the prompt of claude-code, which was dismissed"),
    ]
