"""Real Codex calls a tool after nothing but `connect`. Run by `make test-clients`, which installs it."""

import json
import subprocess
from itertools import count

import pytest

from tests.support.compression import converse_through_a_compression
from tests.support.processes import CHECKOUT, PATIENCE, clean_environment, free_port, kill_tree

CODEX = CHECKOUT / ".clients" / "node_modules" / ".bin" / "codex"

# A provider on a closed loopback port needs no login, and the rest keeps Codex from calling home.
CONFIG = """\
# The owner's own settings.
model = "none"
model_provider = "nowhere"
check_for_update_on_startup = false

[model_providers.nowhere]  # never asked
name = "nowhere"
base_url = "http://127.0.0.1:{port}/v1"

[analytics]
enabled = false

[features]
plugins = false
apps = false
"""


class AppServer:
    def __init__(self, folder, env):
        with open(folder / "codex.log", "wb") as log:
            self.process = subprocess.Popen(
                [CODEX, "app-server"], cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        self._ids = count()

    def ask(self, method, **params):
        call_id = next(self._ids)
        self.process.stdin.write(json.dumps({"id": call_id, "method": method, "params": params}).encode() + b"\n")
        self.process.stdin.flush()
        for line in self.process.stdout:
            if (message := json.loads(line)).get("id") == call_id and "method" not in message:
                assert "result" in message, message
                return message["result"]
        pytest.fail("Codex ended without an answer.")

    def close(self):
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            kill_tree(self.process)


def test_codex_reads_a_file_and_asks_hermes_and_rollback_leaves_no_trace(bridge, shared_hermes, tmp_path):
    assert CODEX.exists(), "Codex is not installed. Run this with `make test-clients`."
    codex_home, project, closed_port = tmp_path / "codex", tmp_path / "project", free_port()
    codex_home.mkdir()
    project.mkdir()
    (project / "hello.txt").write_text("Hello, Codex.\n", encoding="utf-8")
    config, original = codex_home / "config.toml", CONFIG.format(port=closed_port).encode()
    config.write_bytes(original)
    bridge.env |= {"CODEX_HOME": str(codex_home), "HERMES_HOME": str(shared_hermes.home)}
    bridge.run("root", "add", project)
    bridge.run("connect", "codex")

    # Codex knows neither home, and no server runs: both come from what `connect` recorded.
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{closed_port}")
    codex = AppServer(tmp_path, clean_environment(tmp_path / "user", CODEX_HOME=codex_home, **proxies))
    try:
        codex.ask("initialize", clientInfo={"name": "test", "version": "1"})
        [server] = codex.ask("mcpServerStatus/list")["data"]
        assert server["name"] == "hermesbridge"
        assert {"read", "find", "hermes_chat"} <= set(server["tools"])
        thread = codex.ask("thread/start")["thread"]["id"]

        def call(tool, **arguments):
            result = codex.ask(
                "mcpServer/tool/call", threadId=thread, server="hermesbridge", tool=tool, arguments=arguments
            )
            return result["content"][0]["text"]

        assert call("read", paths=["hello.txt"]) == "1\tHello, Codex."
        task = json.loads(call("hermes_chat", message="Are you there?", mode="sync"))
        assert task["state"] == "completed"
        assert "Are you there?" in task["result"]
        converse_through_a_compression(
            shared_hermes, lambda **asked: json.loads(call("hermes_chat", mode="sync", **asked))
        )
    finally:
        codex.close()

    bridge.run("rollback", "--apply")
    assert config.read_bytes() == original
