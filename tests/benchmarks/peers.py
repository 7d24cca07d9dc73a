"""The MCP reference filesystem server, alone and behind supergateway."""

import shlex
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import CHECKOUT, clean_environment, eventually, free_port, kill_tree

MODULES = CHECKOUT / ".clients" / "bench" / "node_modules"


def filesystem_command(folder):
    return ["node", str(MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"), str(folder)]


@contextmanager
def supergateway(folder, user_home):
    """Its process and its address."""
    port = free_port()
    command = [
        *("node", "--require", Path(__file__).with_name("loopback.cjs"), MODULES / "supergateway/dist/index.js"),
        *("--stdio", shlex.join(filesystem_command(folder)), "--outputTransport", "streamableHttp", "--stateful"),
        *("--port", str(port), "--logLevel", "none"),
    ]
    process = subprocess.Popen(command, env=clean_environment(user_home), stdin=subprocess.PIPE)
    try:
        eventually(lambda: _listens(port), "supergateway")
        yield process, f"http://127.0.0.1:{port}"
    finally:
        kill_tree(process)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
