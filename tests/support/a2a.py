"""Callers of the bridge's A2A server: a raw one, and the official SDK's."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import PEERS, clean_environment, kill_tree


def message(text, **more):
    """Always with the same messageId, as some callers send."""
    return {"messageId": "same", "role": "ROLE_USER", "parts": [{"text": text}]} | more


def state_of(task):
    return task["status"].get("state", "UNSPECIFIED").removeprefix("TASK_STATE_")


def said(holder):
    return "".join(part["text"] for part in holder["parts"])


def assembled(events):
    """The reply as a client would put it together."""
    text = ""
    for event in events:
        for artifact in event.get("task", {}).get("artifacts", []):
            text = said(artifact)
        if update := event.get("artifactUpdate"):
            text = (text if update.get("append") else "") + said(update["artifact"])
    return text


class Caller:
    def __init__(self, client):
        self.bridge, self.client = client.bridge, client
        self.headers = {"Authorization": f"Bearer {client.token}", "A2A-Version": "1.0"}

    def post(self, method, headers=None, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
        headers = self.headers | {"Content-Type": "application/json"} | (headers or {})
        return self.bridge.request("POST", "/a2a/rpc", content=body, headers=headers)

    def call(self, method, headers=None, **params):
        answer = self.post(method, headers, **params).json()
        assert "result" in answer, answer
        return answer["result"]

    def error(self, method, headers=None, **params):
        return self.post(method, headers, **params).json()["error"]["code"]

    def send(self, text, *, wait=True, headers=None, **more):
        configuration = {"returnImmediately": not wait}
        return self.call("SendMessage", headers, message=message(text, **more), configuration=configuration)["task"]

    @contextmanager
    def stream(self, method, **params):
        """Gives each frame's result, or the whole frame if it is an error."""
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        with self.bridge.http.stream("POST", f"{self.bridge.url}/a2a/rpc", json=body, headers=self.headers) as response:
            assert response.headers["content-type"] == "text/event-stream", response.read()
            yield _results(response)


def _results(response):
    for line in response.iter_lines():
        if line.startswith("data: "):
            frame = json.loads(line[6:])
            assert (frame["jsonrpc"], frame["id"]) == ("2.0", 7)
            yield frame.get("result", frame)


@contextmanager
def sdk_program(name, folder):
    """Isolated and outside the checkout, whose `a2a` would hide the SDK's."""
    with subprocess.Popen(
        [PEERS / "python", "-I", Path(__file__).parent / "a2a_sdk" / f"{name}.py"],
        cwd=folder,
        env=clean_environment(folder),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        try:
            yield process
        finally:
            kill_tree(process)


class OfficialClient:
    def __init__(self, process, url, headers):
        self._process, self.url, self.headers = process, url, headers

    def call(self, method, *, streaming=True, until=None, **params):
        """With `until`, a stream is dropped at the first event that holds that text."""
        options = {"url": self.url, "headers": self.headers, "streaming": streaming, "until": until}
        return self._ask(options | {"method": method, "params": params})

    def strictly(self, kind, value):
        """Parse as the specification's type, with no unknown field allowed."""
        return self._ask({"strictly": kind, "value": value})

    def _ask(self, command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, "The official client failed; see its traceback."
        return json.loads(answer)
