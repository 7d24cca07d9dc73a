"""The relay's start and its reads, beside server-filesystem on stdio."""

import json
import subprocess
import time
from contextlib import closing

from tests.benchmarks import peers
from tests.benchmarks.timing import HELLO, compare
from tests.support.processes import kill_tree


class Stdio:
    """A server on standard input and output, once it has listed its tools."""

    def __init__(self, command, environment):
        started = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, env=environment, **pipes)
        self.rpc("initialize", "serverInfo", **HELLO)
        self.first_reply = time.perf_counter() - started
        self._send({"method": "notifications/initialized"})
        self.rpc("tools/list", "inputSchema")
        self.listed = time.perf_counter() - started

    def rpc(self, method, expected, **params):
        self._send({"id": 1, "method": method, "params": params})
        reply = self.process.stdout.readline()
        assert expected.encode() in reply, reply[:500]

    def close(self):
        kill_tree(self.process)

    def _send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self.process.stdin.flush()


def measure(bridge):
    project = bridge.folder / "project"
    project.mkdir()
    (project / "small.txt").write_text(f"{'four kibibytes':63}\n" * 64, encoding="utf-8")
    bridge.run("root", "add", project)
    relay, peer = [*bridge.command, "stdio", "--client", bridge.client().name], peers.filesystem_command(project)

    def start(command, moment):
        with closing(Stdio(command, bridge.env)) as server:
            return getattr(server, moment)

    def start_cold():
        """The server that the relay starts is ended with it, before it listens."""
        assert not (bridge.home / "server.json").exists()
        return start(relay, "listed")

    sides = lambda: start(relay, "first_reply"), lambda: start(peer, "first_reply")
    yield compare("Relay start to first reply, with a server running", *sides, 0.35, rounds=15)
    with closing(Stdio(relay, bridge.env)) as ours, closing(Stdio(peer, bridge.env)) as theirs:
        yield _reads(ours, theirs, str(project / "small.txt"))
    bridge.stop()
    sides = start_cold, lambda: start(peer, "listed")
    yield compare("Relay start to `tools/list`, with no server running", *sides, 1.0, rounds=15)


def _reads(ours, theirs, path):
    sides = (
        lambda: ours.rpc("tools/call", "four kibibytes", name="read", arguments={"paths": [path]}),
        lambda: theirs.rpc("tools/call", "four kibibytes", name="read_text_file", arguments={"path": path}),
    )
    for _ in range(5000):
        for side in sides:
            side()
    return compare("`read` of 4 KiB through the relay, after 5,000", *sides, 3.0, rounds=40, calls=50)
