"""A stand-in for a Honcho server, which records what the real client writes."""

import json
import threading
from urllib.parse import parse_qsl

from tests.support.loopback import Handler, Server
from tests.support.processes import PATIENCE


class Honcho(Server):
    def __init__(self):
        super().__init__(_Handler)
        self.messages = []
        self.uploads = []
        """The sessions into which Hermes has uploaded a file."""
        self.recalls = False
        """Whether it answers "Known of PEER" when asked about a peer."""
        self.written = threading.Condition()
        self.start()

    def configure(self, profile_home, **more):
        url = f"http://127.0.0.1:{self.server_port}"
        settings = {"enabled": True, "baseUrl": url, "workspace": "w", "aiPeer": "hermes", "writeFrequency": "turn"}
        (profile_home / "honcho.json").write_text(json.dumps(settings | more), encoding="utf-8")

    def author_of(self, text):
        """The peer under which Hermes files the user's message that holds this text."""

        def found():
            return next((peer for peer, content in self.messages if text in content and peer != "hermes"), None)

        with self.written:
            assert self.written.wait_for(found, PATIENCE), f"Honcho never got {text!r}: {self.messages}"
            return found()


class _Handler(Handler):
    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        raw = self.read_body()
        body = json.loads(raw) if raw and "json" in self.headers.get("Content-Type", "") else {}
        path, _, query = self.path.partition("?")
        self.send_json(200, self._answer(path.split("/")[4:], body | dict(parse_qsl(query))))

    def _known(self, peer, asked):
        return f"Known of {asked.get('target') or peer}." if self.server.recalls else ""

    def _answer(self, route, body):
        made = {"created_at": "2026-01-01T00:00:00Z", "workspace_id": "w"}
        match route:
            case []:
                return {"id": "w", "created_at": made["created_at"]}
            case ["peers"]:
                return made | {"id": body["id"]}
            case ["sessions"]:
                return made | {"id": body["id"], "is_active": True}
            case ["sessions", session, "context"]:
                return {"id": session, "messages": []}
            case ["sessions", session, "messages"]:
                with self.server.written:
                    self.server.messages += [(each["peer_id"], each["content"]) for each in body["messages"]]
                    self.server.written.notify_all()
                stored = made | {"id": "m", "session_id": session, "token_count": 1}
                return [stored | {"peer_id": each["peer_id"], "content": each["content"]} for each in body["messages"]]
            case ["sessions", session, "messages", "upload"]:
                self.server.uploads.append(session)
                return []
            case ["peers", peer, "context"]:
                return {"peer_id": peer, "target_id": peer, "representation": self._known(peer, body)}
            case ["peers", _, "chat"]:
                return {"content": ""}
            case ["peers", _, "representation"]:
                return {"representation": ""}
        return {}
