"""A stand-in for Telegram's Bot API, for Hermes's real adapter to talk to."""

import json
import re
import threading
import time
from itertools import count
from urllib.parse import parse_qsl

from tests.support.loopback import Handler, Server
from tests.support.processes import PATIENCE

_BOT = {"id": 4242, "is_bot": True, "first_name": "Hermes", "username": "stand_in_bot"}
_FIXED = {"getMe": _BOT, "getWebhookInfo": {"url": "", "has_custom_certificate": False, "pending_update_count": 0}}


class SentMessage:
    """What the bot sent."""

    def __init__(self, fields):
        self.fields, self.chat, self.text = fields, int(fields["chat_id"]), fields["text"]
        wide = self.text.encode("utf-16-le")
        self.quoted, self.unquoted = [], self.text
        for each in json.loads(fields.get("entities", "[]")):
            assert each["type"] == "pre"
            self.quoted.append(wide[2 * each["offset"] : 2 * (each["offset"] + each["length"])].decode("utf-16-le"))
            self.unquoted = self.unquoted.replace(self.quoted[-1], "", 1)

    def command(self, word):
        """The command that a tap would send, if it offers one."""
        found = re.search(rf"/{word}_\w+", self.unquoted)
        return found and found[0]


class Telegram(Server):
    def __init__(self):
        super().__init__(_Handler)
        self.methods, self.sent, self.is_down = set(), [], False
        self.refused = threading.Event()
        self._updates, self._numbers, self._changed = [], count(1), threading.Condition()
        self.start()

    @property
    def platform(self):
        """Its entry under `platforms` in Hermes's configuration.

        Hermes 0.19 looks up Telegram's addresses unless it is given one, even when told to use none. This one is
        reserved for documentation, and is multicast, so no connection could be made to it.
        """
        extra = {"base_url": f"http://127.0.0.1:{self.server_port}/bot", "fallback_ips": ["233.252.0.1"]}
        return {"enabled": True, "extra": extra}

    def dotenv(self, *users):
        allowed = ",".join(map(str, users))
        token = f"{_BOT['id']}:{'made-up-' * 5}"
        return f"TELEGRAM_BOT_TOKEN={token}\nTELEGRAM_ALLOWED_USERS={allowed}\nHERMES_TELEGRAM_DISABLE_FALLBACK_IPS=1\n"

    def write(self, user, text, chat=None, **more):
        """As a person. A chat with a negative id is a group."""
        message = self.message(chat or user, {"id": user, "is_bot": False, "first_name": f"User {user}"}, text) | more
        if text.startswith("/"):
            message["entities"] = [{"type": "bot_command", "offset": 0, "length": len(text.split()[0])}]
        with self._changed:
            kind = "edited_message" if "edit_date" in more else "message"
            self._updates.append({"update_id": next(self._numbers), kind: message})
            self._changed.notify_all()

    def reply_to(self, user, text, holding, **more):
        earlier = len(self.sent)
        self.write(user, text, **more)
        return self.wait_for(holding, earlier)

    def wait_for(self, holding, earlier=0):
        def found():
            return next((each for each in self.sent[earlier:] if holding in each.text), None)

        with self._changed:
            assert self._changed.wait_for(found, PATIENCE), (holding, [each.text for each in self.sent[earlier:]])
            return found()

    def wait_for_the_bot(self):
        with self._changed:
            assert self._changed.wait_for(lambda: "getUpdates" in self.methods, PATIENCE), self.methods

    def message(self, chat, author, text):
        place = {"id": chat, "type": "private"} if chat > 0 else {"id": chat, "type": "group", "title": "Team"}
        head = {"message_id": next(self._numbers), "date": int(time.time())}
        return head | {"chat": place, "from": author, "text": text}

    def result_of(self, method, fields):
        with self._changed:
            self.methods.add(method)
            if method == "sendMessage":
                self.sent.append(SentMessage(fields))
            self._changed.notify_all()
            if method == "getUpdates":
                self._updates = [each for each in self._updates if each["update_id"] >= int(fields.get("offset", 0))]
                self._changed.wait_for(lambda: self._updates, min(float(fields.get("timeout", 0)), 2))
                return list(self._updates)
        if method in ("sendMessage", "editMessageText"):
            return self.message(int(fields["chat_id"]), _BOT, fields["text"])
        return _FIXED.get(method, True)


class _Handler(Handler):
    def do_POST(self):
        method, fields = self.path.rpartition("/")[2], dict(parse_qsl(self.read_body().decode(errors="replace")))
        if method == "sendMessage" and self.server.is_down:
            self.server.refused.set()
            return self.send_json(502, {"ok": False, "error_code": 502, "description": "Bad Gateway"})
        if len(fields.get("text", "").encode("utf-16-le")) > 2 * 4096:
            return self.send_json(400, {"ok": False, "error_code": 400, "description": "Message is too long"})
        return self.send_json(200, {"ok": True, "result": self.server.result_of(method, fields)})
