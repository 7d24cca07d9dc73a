"""A client whose commands are put to the owner, and the owner's view of the queue."""

import json
from datetime import timedelta

from django.utils import timezone

from tests.support.bridge import Client, Reply
from tests.support.processes import eventually

NEWEST = "2026-07-28"


def set_up_asking(bridge):
    """Give a bridge one root, in which every command is put to the owner."""
    (project := bridge.folder / "project").mkdir()
    bridge.add_root(project)
    bridge.configure(read_only=False, allow_exec=True, unlisted_commands="ask")
    return project


def waiting(bridge):
    return json.loads(bridge.run("approvals", "--json").stdout)


def stored_request(command="rm -r build", **fields):
    """A request in this process's database, with no source behind it."""
    from hermesbridge.models import Approval

    soon = timezone.now() + timedelta(minutes=5)
    usual = {"source": "hermes", "client": "codex", "outlives_server": True, "approve_by": soon, "lapses_at": soon}
    return Approval.objects.create(command=command, **usual | fields)


def call_with_a_prompt(client, tool, arguments, state=None, answer=None):
    """Call as a client that can show a form. It gives the raw result if that is a question, and else a `Reply`."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": NEWEST,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    }
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    if state:
        params |= {
            "requestState": state["requestState"],
            "inputResponses": dict.fromkeys(state["inputRequests"], answer),
        }
    headers = client.headers | {"MCP-Protocol-Version": NEWEST, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    result = client.bridge.request("POST", "/mcp", json=body, headers=headers).json()["result"]
    return result if "inputRequests" in result else Reply(result.get("isError", False), result["content"][0])


class Asker(Client):
    def __init__(self, bridge, name, *flags):
        bridge.run("client", "add", name, *flags)
        super().__init__(bridge, name)

    def ask(self, cmd, **more):
        """Give the id of the approval, and that of the session."""
        reply = self.call("exec_command", cmd=cmd, yield_time_ms=0, **more).json
        return reply["approval"]["approval_id"], reply["session_id"]

    def end_of(self, session_id):
        """Give the reply that ends a session, with all of the output."""
        output = []

        def poll():
            reply = self.call("write_stdin", session_id=session_id).json
            output.append(reply.get("output", ""))
            return "session_id" not in reply and reply | {"output": "".join(output)}

        return eventually(poll, "the session to end")
