"""A `stdio` relay, spoken to line by line."""

import json
import subprocess

from tests.support.processes import PATIENCE


class Relay:
    def __init__(self, bridge, client, **environment):
        self.process = subprocess.Popen(
            [*bridge.command, "stdio", "--client", client],
            cwd="/",
            env=bridge.env | {"PATH": ""} | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.kill()
        self.process.communicate(timeout=PATIENCE)
        assert failure or self.process.returncode == 0

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, call_id, method, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}).encode())

    def notify(self, method, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode())

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, **params):
        self.send(0, method, **params)
        return self.receive()
