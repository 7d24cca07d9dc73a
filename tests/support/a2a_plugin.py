"""A stand-in for Hermes's A2A plugin, with the plugin's quirks, for faults that the real one cannot be made to show.

Its agent echoes each prompt, unless the prompt starts with `hold`: then the test gives the reply with `reply`.
Each of `faults` spoils one send.
"""

import json
import secrets
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from tests.support.loopback import Handler, Server
from tests.support.processes import eventually


@dataclass
class Turn:
    context: str
    prompt: str
    profile: str
    id: str = field(default_factory=lambda: f"task-{secrets.token_hex(8)}")
    state: str = "WORKING"
    text: str = ""
    ended: threading.Event = field(default_factory=threading.Event)

    def status(self, with_text=True):
        words = {"message": {"role": "ROLE_AGENT", "parts": [{"text": self.text}]}} if with_text and self.text else {}
        return {"state": f"TASK_STATE_{self.state}"} | words

    def as_task(self):
        return {"id": self.id, "contextId": self.context, "status": self.status()}


class Plugin(Server):
    def __init__(self, hermes_home):
        super().__init__(_Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder = hermes_home / "a2a_conversations"
        self.folder.mkdir(parents=True)
        self.token = secrets.token_hex(8)
        self.turns, self.store, self.calls, self.visitors = [], {}, [], set()
        self._lock, self.sends = threading.RLock(), Counter()
        self.reset()
        self.start()

    def reset(self):
        self.public_url, self.faults, self.limited, self.remembers = self.url, deque(), 0, True

    def received(self, prompt):
        return [turn for turn in self.turns if turn.prompt.startswith(prompt)]

    def wait_for(self, prompt):
        return eventually(lambda: self.received(prompt), f"the prompt {prompt}")[0]

    def reply(self, context, text):
        """To the oldest task that waits in the context, whichever turn it really answers."""
        waiting = [turn for turn in self.turns if turn.context == context and not turn.ended.is_set()]
        if waiting:
            self.end(waiting[0], "COMPLETED", text)

    def end(self, turn, state, text=""):
        with self._lock:
            if not turn.ended.is_set():
                turn.state, turn.text = state, text
                self.log(turn, "agent", text)
                turn.ended.set()

    def log(self, turn, role, text):
        line = {"ts": time.time(), "role": role, "text": text, "task_id": turn.id}
        with open(self.folder / f"{turn.context}.jsonl", "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(json.dumps(line, ensure_ascii=False) + "\n")

    def begin(self, message, profile):
        turn = Turn(message["contextId"], "\n".join(part["text"] for part in message["parts"]), profile)
        if self.remembers:
            self.store[turn.id] = turn
        self.sends[turn.context] += 1
        if self.sends[turn.context] > 5:
            turn.state, turn.text = "REJECTED", "Anti-loop protection: too many turns."
            turn.ended.set()
            return turn
        self.log(turn, "user", turn.prompt.strip())
        self.turns.append(turn)
        if not turn.prompt.startswith("hold"):
            self.reply(turn.context, f"echo: {turn.prompt}")
        return turn


class _Handler(Handler):
    @property
    def profile(self):
        """An unknown path reaches the root agent."""
        return "coder" if self.path.startswith("/coder") else "default"

    @property
    def trusted(self):
        return self.headers.get("Authorization") == f"Bearer {self.server.token}"

    def do_GET(self):
        base = self.server.public_url
        self.server.visitors.add(self.headers.get("Authorization"))
        if self.path == "/health":
            agents = [{"profile": "main", "url": f"{base}/"}, {"profile": "coder", "url": f"{base}/coder/"}]
            return self.send_json(
                200, {"status": "ok", "agent": "hermes"} | ({"served_agents": agents} if self.trusted else {})
            )
        url = f"{base}/coder/" if self.profile == "coder" else f"{base}/"
        card = {
            "name": "hermes",
            "url": url,
            "version": "1.0.0",
            "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "capabilities": {"streaming": self.profile == "default", "stateTransitionHistory": False},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        }
        return self.send_json(200, card)

    def do_POST(self):
        request = json.loads(self.read_body())
        plugin, method, params = self.server, request["method"], request["params"]
        plugin.calls.append((method, params.get("id")))
        if not self.trusted:
            return self._error(401, -32050)
        if plugin.limited and method != "GetTask":
            plugin.limited -= 1
            return self._error(429, -32051)
        if method == "SendStreamingMessage":
            return self._send(params["message"], plugin.faults.popleft() if plugin.faults else None)
        if method == "ListTasks":
            found = [turn.as_task() for turn in list(plugin.store.values()) if turn.context == params["contextId"]]
            return self.send_json(200, {"result": {"tasks": found[::-1], "nextPageToken": "", "totalSize": len(found)}})
        if not (turn := plugin.store.get(params["id"])):
            return self._error(200, -32001)
        if method == "SubscribeToTask":
            self.open_stream()
            return self._close_stream(turn)
        if method == "CancelTask":
            if turn.ended.is_set():
                return self._error(200, -32002)
            plugin.end(turn, "CANCELED")
        return self.send_json(200, {"result": turn.as_task()})

    def _send(self, message, fault):
        if fault == "lose_request":
            return None
        if fault == "refuse":
            return self._error(200, -32602)
        if fault == "redirect":
            return self.send_json(307, {}, Location=f"{self.server.url}/elsewhere")
        turn = self.server.begin(message, self.profile)
        if fault == "lose_answer":
            return None
        if fault == "json":
            return self.send_json(200, {"result": {"task": turn.as_task()}})
        self.open_stream()
        if fault == "garble":
            return self.wfile.write(b"data: <html>\n\n")
        if turn.state != "REJECTED" and self.profile == "default":
            self._frame(task={"id": turn.id, "contextId": turn.context, "status": {"state": "TASK_STATE_SUBMITTED"}})
            self._frame(statusUpdate={"taskId": turn.id, "status": {"state": "TASK_STATE_WORKING"}})
        try:
            return None if fault == "cut_stream" else self._close_stream(turn)
        except OSError:
            return self.server.end(turn, "FAILED", "[client disconnected]")

    def _close_stream(self, turn):
        while not turn.ended.wait(0.1):
            if self.profile == "default":
                self.wfile.write(b": keepalive\n\n")
        completed = turn.state == "COMPLETED"
        if completed and turn.text:
            self._frame(artifactUpdate={"taskId": turn.id, "artifact": {"parts": [{"text": turn.text}]}})
        self._frame(statusUpdate={"taskId": turn.id, "status": turn.status(with_text=not completed)})
        self.wfile.write(b": done\n\n")

    def _frame(self, **result):
        data = json.dumps({"id": 1, "result": result}, ensure_ascii=False)
        self.wfile.write(f"data: {data}\n\n".encode(errors="backslashreplace"))

    def _error(self, status, code):
        self.send_json(status, {"id": 1, "error": {"code": code, "message": "refused"}})
