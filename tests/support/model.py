"""A model for real Hermes to call, which plays the script that it finds in the newest user message.

Build a script with `script(...)` from the steps below. Each model call plays one step; when they run out, the
model answers with the last tool result. A message with no script is echoed. `ScriptedModel.improvise` can supply
the steps for a prompt that Hermes writes itself, such as a kanban worker's.
"""

import json
import re
import threading
import uuid
from collections import defaultdict
from contextlib import suppress

from tests.support.loopback import Handler, Server
from tests.support.processes import PATIENCE

_MARK = "SCRIPT "
SUMMARY = "What was said so far, in short."


def say(text, *, after=None):
    """Answer; with `after`, only once the test has called `model.release(after)`."""
    return {"say": text, "after": after}


def drip(first, rest, *, after):
    """Stream the first part at once, and the rest on release."""
    return {"first": first, "say": rest, "after": after}


def run_out(text):
    """Stop at the model's output limit."""
    return {"say": text, "finish_reason": "length"}


def call(tool, /, **arguments):
    return {"call": tool, "arguments": arguments}


def together(*calls):
    """Several calls in one answer. They take as many steps, so the first stands for the others too."""
    return [{"calls": calls}] * len(calls)


def fail(status):
    """Hermes gives up at once on a 401, and retries a 500 for about nine seconds."""
    return {"fail": status}


def script(*steps):
    """A prompt. Each is unique, so `model.turns(prompt)` counts how often Hermes ran it."""
    return f"{uuid.uuid4().hex[:8]} {_MARK}{json.dumps(steps)}"


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


class Request:
    """One call by Hermes in the course of a turn."""

    def __init__(self, body):
        self.body, self.messages = body, body["messages"]
        newest = max(index for index, message in enumerate(self.messages) if message["role"] == "user")
        self.prompt = text_of(self.messages[newest])
        self.results = [text_of(message) for message in self.messages[newest:] if message["role"] == "tool"]
        self.history = [(message["role"], text_of(message)) for message in self.messages[1:newest]]
        self.system = text_of(self.messages[0])
        self.tools = [tool["function"]["name"] for tool in body.get("tools", [])]
        searching = (tool["function"] for tool in body.get("tools", []) if tool["function"]["name"] == "tool_search")
        self.catalog = "".join(tool["description"] for tool in searching)
        """From 0.20 Hermes lists MCP tools here, and they are called through `tool_call`."""
        self.hidden_tools = re.findall(r"(?m)^- ([\w-]+)", self.catalog)


class ScriptedModel(Server):
    def __init__(self):
        super().__init__(_Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.improvise = lambda request: None
        self.summaries = 0
        self.counts_tokens = False
        """Hermes compresses by the counts that its model reports."""
        self._changed = threading.Condition()
        self._gates = defaultdict(threading.Event)
        self.start()

    def close(self):
        for gate in list(self._gates.values()):
            gate.set()
        super().close()

    def release(self, gate):
        self.gate(gate).set()

    def gate(self, name):
        with self._changed:
            return self._gates[name]

    def turns(self, prompt):
        """The first model call of each turn whose prompt holds this text."""
        return [request for request in self.requests if prompt in request.prompt and not request.results]

    def wait_for(self, prompt, step=0):
        """The call in which Hermes asks for this step of this prompt."""

        def found():
            return next((r for r in self.requests if prompt in r.prompt and len(r.results) == step), None)

        with self._changed:
            assert self._changed.wait_for(found, PATIENCE), f"Hermes never asked for step {step} of {prompt}"
            return found()

    def next_step(self, body):
        if not body.get("tools") and "summarization agent" in json.dumps(body["messages"][0]):
            self.summaries += 1
            return say(f"## Goal\n{SUMMARY}")
        if not body.get("stream") or not any(message["role"] == "user" for message in body["messages"]):
            return say("ESCALATE")  # A title, or the approval judge, which this sends on to a person.
        request = Request(body)
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
        steps = self.improvise(request)
        if steps is None and (mark := re.search(re.escape(_MARK) + r"(?=\[)", request.prompt)):
            steps = json.JSONDecoder().raw_decode(request.prompt, mark.end())[0]
        steps = steps or [say(f"echo: {request.prompt}")]
        step = steps[len(request.results)] if len(request.results) < len(steps) else say(request.results[-1])
        if step.get("call") in request.hidden_tools:
            return step | call("tool_call", name=step["call"], arguments=step["arguments"])
        return step


class _Handler(Handler):
    def do_GET(self):
        self.send_json(404, {"error": {"message": "no such route"}})

    def do_POST(self):
        raw = self.read_body()
        body, self._prompt_tokens = json.loads(raw or "{}"), len(raw) // 4 if self.server.counts_tokens else 10
        if not self.path.endswith("/chat/completions"):
            return self.do_GET()
        step = self.server.next_step(body)
        if "fail" in step:
            return self.send_json(step["fail"], {"error": {"message": "the scripted model failed"}})
        if not body.get("stream"):
            message = {"role": "assistant", "content": step["say"]}
            return self.send_json(200, self._completion({"message": message, "finish_reason": "stop"}))
        with suppress(ConnectionError):
            self._stream(step)
        return None

    def _stream(self, step):
        self.open_stream()
        self._delta({"role": "assistant", "content": step.get("first", "")})
        if step.get("after"):
            self.server.gate(step["after"]).wait(2 * PATIENCE)
        calls = [step] if "call" in step else step.get("calls", ())
        for index, each in enumerate(calls):
            function = {"name": each["call"], "arguments": json.dumps(each["arguments"])}
            self._delta(
                {"tool_calls": [{"index": index, "id": uuid.uuid4().hex, "type": "function", "function": function}]}
            )
        if not calls:
            self._delta({"content": step["say"]})
        if step.get("ends_after"):
            self.server.gate(step["ends_after"]).wait(2 * PATIENCE)
        self._delta({}, "tool_calls" if calls else step.get("finish_reason", "stop"))
        self.wfile.write(b"data: [DONE]\n\n")

    def _delta(self, delta, finish_reason=None):
        chunk = self._completion({"delta": delta, "finish_reason": finish_reason})
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def _completion(self, choice):
        tokens = {"prompt_tokens": self._prompt_tokens, "completion_tokens": 5, "total_tokens": self._prompt_tokens + 5}
        usage = tokens if choice["finish_reason"] else None
        return {"id": "scripted", "created": 0, "model": "scripted", "choices": [{"index": 0} | choice], "usage": usage}
