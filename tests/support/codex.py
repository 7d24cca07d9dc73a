"""Real Codex, driven through its app server. `make test-clients` installs it."""

import json
import subprocess
from contextlib import closing, contextmanager
from itertools import count

import pytest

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
        self.thread = None

    def call(self, tool, **arguments):
        """Call one of the bridge's tools, and give the text of its result."""
        self.thread = self.thread or self.ask("thread/start")["thread"]["id"]
        asked = {"threadId": self.thread, "server": "hermesbridge", "tool": tool, "arguments": arguments}
        return self.ask("mcpServer/tool/call", **asked)["content"][0]["text"]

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


class Codex:
    def __init__(self, folder):
        assert CODEX.exists(), "Codex is not installed. Run this with `make test-clients`."
        self._folder, self._closed_port, self.home = folder, free_port(), folder / "codex"
        self.home.mkdir()
        self.config = self.home / "config.toml"
        self.config.write_bytes(CONFIG.format(port=self._closed_port).encode())

    @contextmanager
    def running(self):
        """It knows neither the bridge's home nor Hermes's: both come from what `connect` recorded."""
        proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{self._closed_port}")
        environment = clean_environment(self._folder / "user", CODEX_HOME=self.home, **proxies)
        with closing(AppServer(self._folder, environment)) as server:
            server.ask("initialize", clientInfo={"name": "test", "version": "1"})
            yield server
