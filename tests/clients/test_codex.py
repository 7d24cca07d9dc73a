"""Real Codex calls a tool after nothing but `connect`."""

import json

from tests.support.codex import Codex
from tests.support.compression import converse_through_a_compression


def test_codex_reads_a_file_and_asks_hermes_and_rollback_leaves_no_trace(bridge, shared_hermes, tmp_path):
    installed, project = Codex(tmp_path), tmp_path / "project"
    project.mkdir()
    (project / "hello.txt").write_text("Hello, Codex.\n", encoding="utf-8")
    original = installed.config.read_bytes()
    bridge.env |= {"CODEX_HOME": str(installed.home), "HERMES_HOME": str(shared_hermes.home)}
    bridge.run("root", "add", project)
    bridge.run("connect", "codex")

    with installed.running() as codex:
        [server] = codex.ask("mcpServerStatus/list")["data"]
        assert server["name"] == "hermesbridge"
        assert {"read", "find", "hermes_chat"} <= set(server["tools"])
        assert codex.call("read", paths=["hello.txt"]) == "1\tHello, Codex."
        task = json.loads(codex.call("hermes_chat", message="Are you there?", mode="sync"))
        assert task["state"] == "completed"
        assert "Are you there?" in task["result"]
        converse_through_a_compression(
            shared_hermes, lambda **asked: json.loads(codex.call("hermes_chat", mode="sync", **asked))
        )

    bridge.run("rollback", "--apply")
    assert installed.config.read_bytes() == original
