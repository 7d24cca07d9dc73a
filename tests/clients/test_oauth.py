"""Real Codex and Claude Code sign in through a stand-in tunnel, call a tool, refresh, and are shut out by a revoke."""

import json
import os
import pty
import re
import ssl
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext

import httpx
import pytest

from tests.support import claude_code, oauth_documents
from tests.support.client_model import ClientModel
from tests.support.codex import CODEX, CONFIG, AppServer
from tests.support.oauth import TUNNEL, code_on
from tests.support.processes import PATIENCE, clean_environment, free_port, kill_tree
from tests.support.tunnel import Tunnel

URL = f"https://{TUNNEL}/mcp"
HELLO = "1\tHello from afar."
SIGN_IN_PAGE = re.compile(rb"(https://[\w.]+/oauth/authorize\?[!-~]+)[\x00- ]")


class Codex:
    def __init__(self, folder, tunnel):
        self.folder = folder
        self.env = clean_environment(folder / "user", CODEX_HOME=folder, BROWSER="/bin/true", **tunnel.environment)
        config = 'mcp_oauth_credentials_store = "file"\n' + CONFIG.format(port=free_port())
        (folder / "config.toml").write_text(f'{config}\n[mcp_servers.hermesbridge]\nurl = "{URL}"\n', encoding="utf-8")
        self.login = [CODEX, "mcp", "login", "hermesbridge"]

    def read(self):
        """What the tool gave, or None if Codex has no such tool."""
        with self._running() as codex:
            [server] = codex.ask("mcpServerStatus/list")["data"]
            return codex.call("read", paths=["hello.txt"]) if "read" in server["tools"] else None

    @contextmanager
    def another_window(self):
        """A second Codex, which shares the tokens and must still be served after the block has replaced them."""
        with self._running() as codex:
            assert codex.call("read", paths=["hello.txt"]) == HELLO
            yield
            assert codex.call("read", paths=["hello.txt"]) == HELLO

    @contextmanager
    def _running(self):
        with closing(AppServer(self.folder, self.env)) as codex:
            codex.ask("initialize", clientInfo={"name": "test", "version": "1"})
            yield codex


class ClaudeCode:
    another_window = nullcontext

    def __init__(self, folder, tunnel):
        self.folder, self.tunnel = folder, tunnel
        self.env = self._environment(f"http://127.0.0.1:{free_port()}")
        self._run(self.env, "mcp", "add", "--scope", "user", "--transport", "http", "hermesbridge", URL)
        self.login = [claude_code.CLAUDE, "mcp", "login", "hermesbridge"]

    def read(self):
        """What the tool gave, or None if Claude Code has no such tool."""
        with closing(ClientModel([("read", {"paths": ["hello.txt"]})])) as model:
            self._run(self._environment(model.url), "-p", "Go.", "--allowedTools", "mcp__hermesbridge")
        [result] = model.results
        return None if "No such tool" in result else result

    def _environment(self, model_url):
        more = {"BROWSER": "/bin/true", "MCP_CONNECTION_NONBLOCKING": "false", **self.tunnel.environment}
        return claude_code.environment(self.folder / "user", model_url) | more

    def _run(self, env, *arguments):
        command, quiet = [claude_code.CLAUDE, *arguments], {"stdin": subprocess.DEVNULL, "capture_output": True}
        done = subprocess.run(command, cwd=self.folder, env=env, timeout=PATIENCE, **quiet)
        assert done.returncode == 0, done.stdout + done.stderr


def sign_in(client, bridge, tunnel):
    """Run the client's login on a terminal, and play the browser and the owner."""
    terminal, its_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    login = subprocess.Popen(client.login, cwd=client.folder, env=client.env, **streams)
    os.close(its_end)
    shown, trust = b"", ssl.create_default_context(cafile=tunnel.certificate)
    try:
        while not (address := SIGN_IN_PAGE.search(shown)):
            try:
                shown += os.read(terminal, 65536)
            except OSError:
                pytest.fail(f"The login ended before it named a page: {shown}")
        through_the_tunnel = {f"https://{TUNNEL}": httpx.HTTPTransport(proxy=tunnel.url, verify=trust)}
        with httpx.Client(mounts=through_the_tunnel, trust_env=False, timeout=PATIENCE) as browser:
            page = address[1].decode()
            bridge.run("oauth", "approve", code_on(browser.get(page).text), "--client", "cloud")
            back = browser.get(page).next_request
            assert back.url.host in ("127.0.0.1", "localhost")
            assert browser.send(back).status_code < 400
        assert login.wait(PATIENCE) == 0
    finally:
        kill_tree(login)
        os.close(terminal)


@pytest.mark.parametrize("known_by", ["dcr", "cimd"])
@pytest.mark.parametrize("kind", [Codex, ClaudeCode])
def test_it_signs_in_calls_refreshes_and_is_shut_out(bridge, tmp_path, kind, known_by):
    (project := tmp_path / "project").mkdir()
    (project / "hello.txt").write_text("Hello from afar.\n", encoding="utf-8")
    bridge.add_root(project)
    bridge.client("--remote", name="cloud")
    bridge.configure(oauth_enabled=True, tunnel_host=TUNNEL)
    if known_by == "dcr":
        bridge.configure(oauth_metadata_hosts="")
    else:
        bridge.command = (sys.executable, oauth_documents.__file__)
    bridge.start()
    vars(bridge).pop("command", None)

    with closing(Tunnel(TUNNEL, bridge)) as tunnel:
        client = kind(tmp_path, tunnel)
        bridge.run("oauth", "open")
        sign_in(client, bridge, tunnel)
        assert bridge.sql("SELECT DISTINCT registration_source FROM hermesbridge_oauthapp") == [(known_by,)]
        assert client.read() == HELLO

        used = "SELECT count(*) FROM hermesbridge_oauthrefreshtoken WHERE revoked IS NOT NULL"
        with client.another_window():
            before = bridge.sql(used)
            bridge.sql("UPDATE hermesbridge_oauthaccesstoken SET expires = '2000-01-01'")
            assert client.read() == HELLO
            assert bridge.sql(used) > before

        [grant] = json.loads(bridge.run("oauth", "list", "--json").stdout)
        assert grant["resource"] == URL
        bridge.run("oauth", "revoke", grant["id"])
        assert client.read() is None
    assert "Traceback" not in bridge.logs()
