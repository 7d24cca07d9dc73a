"""A witness needs the full sandbox, so these tests share its server."""

import os

import pytest

from tests.support.processes import eventually
from tests.tools.sandbox.conftest import Shell, shell_on, start
from tools.witness import testimony


class WitnessedShell(Shell):
    def until_it_reads(self, line, **more):
        """Start a line that prints `ready` and then waits for input."""
        reply = self(line, yield_time_ms=0, **more)
        said = reply["output"]
        while "ready" not in said:
            assert "exit_code" not in reply, reply
            reply = self.go_on(reply, more.get("client"), yield_time_ms=50)
            said += reply["output"]
        return reply

    def go_on(self, reply, client=None, **more):
        asked = {"session_id": reply["session_id"], "yield_time_ms": 30_000} | more
        return (client or self.client).call("write_stdin", **asked).json

    def files(self, reply):
        return {
            os.path.relpath(os.path.join(reply["project"], file["path"]), self.folder): file["action"]
            for file in reply.get("files", [])
        }

    def undo(self, reply, client=None):
        undone = (client or self.client).call("undo_patch", change_id=reply["change_id"]).json
        assert undone["ok"], undone
        return undone


@pytest.fixture(scope="session")
def witnessing_server(tmp_path_factory, template):
    yield (bridge := start(tmp_path_factory, template, is_full=True))
    bridge.close()


@pytest.fixture
def sh(witnessing_server, tmp_path):
    witnessing_server.configure(witness_commands=True, undo_megabytes=8192)
    return WitnessedShell(witnessing_server, shell_on(witnessing_server, tmp_path).folder)


def settled(server):
    """Wait until every running command's witness has noted its results, as it has long before a person saves.

    A server keeps its log open.
    """

    def is_settled():
        every = (testimony.read(server.home, folder.name) for folder in server.home.glob("witness/*"))
        still_open = (touch.path for each in every for touch in each.touches.values() if touch.is_open)
        return all(path.endswith(".log") for path in still_open)

    eventually(is_settled, "the witnesses to settle")
