"""The list of tools is in a model's context on every turn, so its size is bounded."""

import pytest

from hermesbridge import hooks


@pytest.fixture(scope="module")
def everything(shared_bridge):
    shared_bridge.add_root(shared_bridge.folder)
    switches = ("allow_patch", "allow_exec", "allow_save", "allow_delegate", "agents_enabled")
    shared_bridge.configure(read_only=False, **dict.fromkeys(switches, True))
    return shared_bridge.client("--allow", "workbench,workers,delegate", "--may-approve")


@pytest.mark.parametrize("mode", ["refuse", "ask", "sandbox"])
def test_every_tool_together_takes_under_16000_bytes(shared_bridge, everything, mode):
    shared_bridge.configure(unlisted_commands=mode)
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    reply = shared_bridge.request("POST", "/mcp", json=request, headers=everything.headers)
    assert {tool["name"] for tool in reply.json()["result"]["tools"]} == {tool.name for tool in hooks.tools}
    assert len(reply.content) < 16_000
