"""Carrying the bridge's messages to paired chats, and the owner's commands back.

A command is taken before Hermes sees it. During a turn, Hermes would call no hook for it, and give it to the model.
"""

import asyncio
import http.client
import json
import re
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from . import chat_platforms, link, log, turns
from .chat_terms import KEY_FILE, MAX_LENGTHS, ROUTE, Part, Sender

IDLE_SECONDS = 1
RETRY_SECONDS = 5
SEND_SECONDS = 60

_THREAD = "hermesbridge-chats"
_COMMAND = re.compile(r"/(yes|no|pair)_([0-9a-f]{8,12})\b")
_QUOTED_CODE = re.compile(r"(?:(?<=Approve once: )|(?<=Deny: ))/?(?:yes|no)_[0-9a-f]{8}\b")
_NO_BRIDGE = "Nothing changed. The bridge is not running, or has no chat paired and no code open."
_NO_ANSWER = "The bridge gave no usable answer. Send that again to see whether it counted."


def install(_ctx: Any) -> None:
    if not turns.may_be_the_gateway():
        return
    turns.wrap(import_module("gateway.platforms.base").BasePlatformAdapter, "handle_message", _on_message)
    if not any(thread.name == _THREAD for thread in threading.enumerate()):  # Each profile loads its own copy.
        threading.Thread(target=_deliver_for_ever, name=_THREAD, daemon=True).start()


async def _on_message(stock: Callable[..., Awaitable[None]], adapter: Any, event: Any) -> None:
    command = None
    with log.never_failing("looking for a command to the bridge"):
        bot = next((bot for bot, each in _adapters().items() if each is adapter), None)
        command = _command_in(event.text or "", bot[1]) if bot else None
        if bot and command:
            await _pass_on(adapter, bot, event, *command.groups())
        elif bot:
            _hide_codes(event)
    if not command:
        await stock(adapter, event)


def _command_in(text: str, platform: str) -> re.Match[str] | None:
    text = text.strip().lower()
    if platform == "slack":  # Its app keeps a command with a slash to itself.
        return _COMMAND.fullmatch(f"/{text.removeprefix('/')}")
    return _COMMAND.match(text)


def _hide_codes(event: Any) -> None:
    """A reply to a request quotes it, and Hermes gives that to the model."""
    for field in ("text", "reply_to_text"):
        if text := getattr(event, field, None):
            setattr(event, field, _QUOTED_CODE.sub("[code]", text))


async def _pass_on(adapter: Any, bot: tuple[str, str], event: Any, word: str, code: str) -> None:
    (profile, platform), source = bot, event.source
    account = (str(source.chat_id), str(source.user_id), str(source.user_name or ""))
    sender = Sender(profile, platform, *account, chat_platforms.is_direct(platform, event))
    try:
        answer = await asyncio.to_thread(_call, {"command": {"sender": asdict(sender), "word": word, "code": code}})
        parts = [Part(*each) for each in answer["parts"]]
    except link.Refused as refusal:
        parts = [Part(str(refusal), is_quoted=False)]
    await chat_platforms.send(adapter, platform, sender.chat_id, parts)


def _deliver_for_ever() -> None:
    sent: list[int] = []
    while True:
        pause = RETRY_SECONDS
        with log.never_failing("sending to paired chats"):
            pause = _deliver(sent)
        time.sleep(pause)


def _deliver(sent: list[int]) -> int:
    """Fetch once, and send. `sent` keeps what the bridge has yet to hear of. Give how long to pause."""
    if not (bots := list(_adapters())):
        return IDLE_SECONDS
    try:
        messages = _call({"bots": bots, "sent": sent})["messages"]
    except link.Refused:
        return IDLE_SECONDS
    sent.clear()
    for message in messages:
        with log.never_failing(f"sending to a paired chat on {message['platform']}"):
            adapter = _adapters()[message["profile"], message["platform"]]
            parts = [Part(*each) for each in message["parts"]]
            sending = chat_platforms.send(adapter, message["platform"], message["chat_id"], parts)
            asyncio.run_coroutine_threadsafe(sending, _runner()._gateway_loop).result(SEND_SECONDS)
            sent.append(message["id"])
    return RETRY_SECONDS if len(sent) < len(messages) else 0


def _runner() -> Any:
    find = getattr(sys.modules.get("gateway.run"), "_gateway_runner_ref", None)
    return find() if find else None


def _adapters() -> dict[tuple[str, str], Any]:
    """Give this gateway's bots that can be paired, by profile and platform."""
    if (runner := _runner()) is None:
        return {}
    own = import_module("hermes_cli.profiles").get_active_profile_name()
    by_profile = {**getattr(runner, "_profile_adapters", {}), own: getattr(runner, "adapters", {})}
    return {
        (profile, platform.value): adapter
        for profile, adapters in by_profile.items()
        for platform, adapter in list(adapters.items())
        if platform.value in MAX_LENGTHS
    }


def _call(body: dict[str, Any]) -> dict[str, Any]:
    try:
        home = Path(link.read()["home"])
        key = (home / KEY_FILE).read_text(encoding="ascii")
        connection = http.client.HTTPConnection("127.0.0.1", link.port(), timeout=link.TIMEOUT_SECONDS)
        connection.connect()
    except (OSError, ValueError, link.Refused):
        raise link.Refused(_NO_BRIDGE) from None
    with closing(connection):
        try:
            connection.request("POST", ROUTE, json.dumps(body), {"Authorization": f"Bearer {key}"})
            response = connection.getresponse()
            answer: dict[str, Any] = json.loads(response.read(1 << 24))
        except (OSError, ValueError, http.client.HTTPException):
            raise link.Refused(_NO_ANSWER) from None
    if response.status != 200:
        raise link.Refused(_NO_ANSWER)
    return answer
