"""A model for real Claude Code and Gemini CLI to call, which makes a list of the bridge's tool calls in order."""

import json
import uuid

from tests.support.loopback import Handler, Server
from tests.support.processes import CHECKOUT, clean_environment, free_port

CLIENTS = CHECKOUT / ".clients" / "node_modules" / ".bin"


def offline_environment(user_home, **more):
    """Sends whatever is not for loopback to a proxy on a closed port, so that a client cannot call home."""
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{free_port()}")
    return clean_environment(user_home, NO_PROXY="127.0.0.1,localhost", **proxies | more)


class ClientModel(Server):
    """Each step is a tool's name with its arguments, or a function that makes that pair from the results so far."""

    def __init__(self, steps):
        super().__init__(_Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps, self.results, self.requests = steps, [], []
        self.start()

    def next_call(self, request, results):
        """The next step, or None when all are done."""
        self.requests.append(request)
        self.results = results
        step = self.steps[len(results)] if len(results) < len(self.steps) else None
        return step(results) if callable(step) else step


class _Handler(Handler):
    def do_POST(self):
        request = json.loads(self.read_body())
        if "/v1/messages?" in self.path and request.get("stream"):
            self._as_anthropic(request)
        elif ":streamGenerateContent" in self.path:
            self._as_gemini(request)
        elif ":countTokens" in self.path:
            self.send_json(200, {"totalTokens": 10})
        else:
            self.send_json(404, {"error": {"message": "no such route"}})

    def _as_anthropic(self, request):
        blocks = [
            block for each in request["messages"] if isinstance(each["content"], list) for block in each["content"]
        ]
        results = [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn"
        if request.get("tools") and (step := self.server.next_call(request, results)):
            name = f"mcp__hermesbridge__{step[0]}"
            block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}, "tool_use"
        usage = {"input_tokens": 10, "output_tokens": 5}
        message = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "model": request["model"], "content": []}
        self.open_stream()
        for event in (
            {"type": "message_start", "message": message | {"type": "message", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def _as_gemini(self, request):
        parts = [part for each in request["contents"] for part in each["parts"]]
        answers = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
        results = ["".join(map(str, answer.values())) for answer in answers]
        part = {"text": "Done."}
        if request.get("tools") and (step := self.server.next_call(request, results)):
            # Gemini CLI adds this argument to every tool, and tells its model to set it.
            part = {
                "functionCall": {"name": f"mcp_hermesbridge_{step[0]}", "args": step[1] | {"wait_for_previous": True}}
            }
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        self.open_stream()
        self.wfile.write(f"data: {json.dumps({'candidates': [candidate]})}\n\n".encode())


def _text(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
