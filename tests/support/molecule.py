"""A stand-in for the Molecule runtime, which cannot be installed: it sends messages, and takes their replies."""

import json
import threading
import uuid
from dataclasses import dataclass

import httpx

from tests.support.loopback import Handler, Server
from tests.support.processes import PATIENCE, free_port

HEADER = "X-Molecule-A2A-Secret"


@dataclass
class Post:
    path: str
    headers: dict
    body: dict


class Runtime:
    """Like the real one, it matches on `reply_to` alone, the first reply wins, and any other is stale."""

    def __init__(self, bridge_port, secret=""):
        self.bridge_url, self.secret, self.port = f"http://127.0.0.1:{bridge_port}", secret, free_port()
        self.callback = f"http://127.0.0.1:{self.port}/a2a/reply"
        self.posts, self.replies, self.expected = [], {}, set()
        self.fault = lambda post: None
        """May give a status and headers to answer with instead."""
        self.http = httpx.Client(
            trust_env=False, verify=False, timeout=10, limits=httpx.Limits(max_keepalive_connections=0)
        )
        self._changed = threading.Condition()
        self._server = None

    def listen(self, tls=None):
        self._server = Server(_Handler, self.port, tls)
        self._server.runtime = self
        self._server.start()
        return self

    def go_down(self):
        if self._server:
            self._server.close()
            self._server = None

    def close(self):
        self.go_down()
        self.http.close()

    def is_healthy(self):
        try:
            return self.http.get(f"{self.bridge_url}/a2a/health").is_success
        except httpx.TransportError:
            return False

    def post(self, content="hello", /, headers=None, **fields):
        """As the stock runtime sends a message, but for `fields`. One that is None is left out."""
        chat_id = fields.get("chat_id") or str(uuid.uuid4())
        body = {"chat_id": chat_id, "peer_id": chat_id, "peer_name": chat_id, "content": content}
        body |= {"message_id": uuid.uuid4().hex, "callback_url": self.callback} | fields
        self.expected.add(str(body["message_id"]))
        text = json.dumps({name: value for name, value in body.items() if value is not None})
        return self.post_raw(text, headers)

    def post_raw(self, content, headers=None):
        usual = {"Content-Type": "application/json"} | ({HEADER: self.secret} if self.secret else {})
        return self.http.post(f"{self.bridge_url}/a2a/inbound", content=content, headers=usual | (headers or {}))

    def send(self, content="hello", /, **fields):
        """The id of a message that was acknowledged."""
        fields = {"message_id": uuid.uuid4().hex} | fields
        response = self.post(content, **fields)
        assert (response.status_code, response.json()) == (200, {"ok": True, "queued": True})
        return fields["message_id"]

    def wait(self, condition):
        with self._changed:
            found = self._changed.wait_for(condition, PATIENCE)
        assert found, f"It never came. The last posts: {self.posts[-3:]}"
        return found

    def reply_to(self, message_id):
        return self.wait(lambda: self.replies.get(message_id))

    def ask(self, content="hello", /, **fields):
        return self.reply_to(self.send(content, **fields))

    def posts_for(self, message_id):
        return [post for post in self.posts if post.body["reply_to"] == message_id]

    def take(self, post):
        fault = self.fault(post)
        with self._changed:
            self.posts.append(post)
            self._changed.notify_all()
            reply_to = post.body.get("reply_to")
            if fault:
                return *fault, {}
            if self.secret and post.headers.get(HEADER) != self.secret:
                return 401, {}, {"ok": False}
            if not reply_to or not isinstance(post.body.get("content"), str):
                return 400, {}, {"ok": False}
            if reply_to not in self.expected or reply_to in self.replies:
                return 200, {}, {"ok": True, "stale": True}
            self.replies[reply_to] = post.body
            return 200, {}, {"ok": True}


class _Handler(Handler):
    def do_POST(self):
        post = Post(self.path, dict(self.headers), json.loads(self.read_body()))
        status, headers, answer = self.server.runtime.take(post)
        self.send_json(status, answer, **headers)


def switch_on(bridge, secret="", **settings):
    """Turn Molecule on at a free port, and give a runtime that listens for its replies."""
    port = free_port()
    usual = {"molecule_profile": "default", "molecule_secret": secret, "molecule_port": port, "molecule_enabled": True}
    bridge.configure(**usual | settings)
    return Runtime(port, secret).listen()
