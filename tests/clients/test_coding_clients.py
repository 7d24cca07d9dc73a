"""Real Claude Code and Gemini CLI work in the project that they were started in, after nothing but `connect`."""

import json

import pytest
from filelock import FileLock

from tests.support import claude_code, documents, gemini_cli
from tests.support.processes import eventually

SOURCES = {"cart.py": "def total():\n    return 2\n", "main.py": "from cart import total\n\nprint(total())\n"}


@pytest.fixture
def projects(bridge, tmp_path):
    """Two roots that hold files of the same names. The first is the default one."""
    first, second = tmp_path / "blog", tmp_path / "shop"
    for project in (first, second):
        project.mkdir()
        for name, text in (SOURCES | {"notes.txt": f"This is the {project.name}.\n"}).items():
            (project / name).write_text(text, encoding="utf-8")
        bridge.add_root(project)
    (second / "terms.pdf").write_bytes(documents.pdf("Returns are free.", "Delivery takes a week."))
    bridge.configure(read_only=False, allow_patch=True)
    gemini_cli.set_up(bridge.folder / "user")
    return first, second


def sources(project):
    return {name: (project / name).read_text(encoding="utf-8") for name in SOURCES}


@pytest.mark.parametrize(("target", "client"), [("claude-code", claude_code), ("gemini", gemini_cli)])
def test_it_reads_renames_and_undoes_in_the_second_root(bridge, projects, target, client):
    first, second = projects
    bridge.run("connect", target)
    bridge.start()
    renamed = {}

    def look_and_read_the_pdf(_):
        renamed.update(sources(second))
        return "read", {"paths": ["terms.pdf"]}

    model = client.play(
        bridge.folder / "user",
        second,
        ("read", {"paths": ["notes.txt"]}),
        ("edit", {"paths": list(SOURCES), "old": "total", "new": "amount_due", "all": True}),
        look_and_read_the_pdf,
        ("undo_patch", {}),
    )

    notes, _, terms, _ = model.results
    assert "This is the shop." in notes
    assert renamed == {name: text.replace("total", "amount_due") for name, text in SOURCES.items()}
    assert "Returns are free." in terms and "Delivery takes a week." in terms
    assert sources(first) == sources(second) == SOURCES
    assert "call workspace first" in json.dumps(model.requests[0])


def test_claude_code_gains_a_tool_when_its_switch_is_turned_on(bridge, projects):
    bridge.configure(allow_patch=False)
    bridge.run("connect", "claude-code")
    bridge.start()
    debug_log = bridge.folder / "claude.log"

    def switch_on(_):
        bridge.run("config", "set", "allow_patch", "true")
        eventually(lambda: "list_changed" in debug_log.read_text(encoding="utf-8"), "Claude Code to hear of it", 20)
        return "workspace", {}

    steps = switch_on, ("workspace", {}), ("write_file", {"path": "new.txt", "content": "Hello\n"})
    model = claude_code.play(bridge.folder / "user", projects[1], *steps, flags=["--debug-file", debug_log])

    assert "mcp__hermesbridge__write_file" not in [tool["name"] for tool in model.requests[0]["tools"]]
    assert (projects[1] / "new.txt").read_text(encoding="utf-8") == "Hello\n"


def test_claude_codes_first_request_has_the_tools_before_the_server_has_started(bridge, projects):
    bridge.run("connect", "claude-code")
    bridge.start()
    claude_code.play(bridge.folder / "user", projects[1])
    bridge.kill()
    holding_back = FileLock(bridge.home / "server.lock", thread_local=False)
    holding_back.acquire()

    def let_the_server_start(_):
        holding_back.release()
        return "read", {"paths": ["notes.txt"]}

    model = claude_code.play(bridge.folder / "user", projects[1], let_the_server_start)

    assert "mcp__hermesbridge__read" in [tool["name"] for tool in model.requests[0]["tools"]]
    assert "This is the shop." in model.results[0]
