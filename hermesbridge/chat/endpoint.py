"""Where the plugin fetches messages and passes on commands. Plain ASGI, since a fetch waits.

No client's token opens it, not even the plugin's own. Its key is new for each server, and lies in the data folder only
while a chat is paired or being paired.
"""

import asyncio
import logging
import secrets
from typing import Any

from django.db import DatabaseError
from pydantic import BaseModel, Field, ValidationError

from hermesbridge.approvals import queue
from hermesbridge.background import pools, supervisor
from hermesbridge.chat import answers, outbox, pairing
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.chat_terms import FETCH_SECONDS, KEY_FILE, MAX_LENGTHS, Sender
from hermesbridge.lib import network
from hermesbridge.lib.files import write_atomically
from hermesbridge.lib.notifier import listening
from hermesbridge.storage import data_folder
from hermesbridge.web.guard import Receive, Scope, Send, bearer_token, headers_of, not_found, refuse, send_json

logger = logging.getLogger(__name__)

_key = secrets.token_urlsafe(32)


class ChatCommand(BaseModel):
    sender: Sender
    word: str = Field(pattern="^(pair|yes|no)$")
    code: str = Field(max_length=40)


class PluginCall(BaseModel):
    """It passes on a command, or else fetches."""

    command: ChatCommand | None = None
    bots: list[tuple[str, str]] = []
    sent: list[int] = []
    """The messages that the last fetch gave, and that have arrived."""


async def publish_key() -> None:
    await pools.database(_publish_key)


def _publish_key() -> None:
    file = data_folder.path() / KEY_FILE
    try:
        if not pairing.is_in_use():
            file.unlink(missing_ok=True)
        elif not file.exists() or file.read_bytes() != _key.encode():
            write_atomically(file, _key.encode())
    except OSError as error:
        logger.warning("No chat can be reached, since %s could not be written. %s", file, error)


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if not secrets.compare_digest(bearer_token(headers_of(scope)).encode(), _key.encode()):
        return await refuse(send, not_found())
    try:
        call = PluginCall.model_validate_json(await network.read_request(receive))
        answer = await _obey(call.command) if call.command else await _fetch(call, receive)
    except ValidationError:
        remedy = "Run `connect hermes` again, and restart Hermes's gateway."
        return await refuse(send, BridgeError("invalid_request", "The plugin is of another version.", remedy))
    except (BridgeError, DatabaseError) as error:
        return await refuse(send, error)
    return await send_json(send, answer)


async def _obey(command: ChatCommand) -> dict[str, Any]:
    if command.sender.platform not in MAX_LENGTHS:
        raise BridgeError("not_allowed", "A chat on this platform cannot be paired.", status=403)
    return {"parts": await pools.slow(answers.obey, command.sender, command.word, command.code)}


async def _fetch(call: PluginCall, receive: Receive) -> dict[str, Any]:
    """Give what is unsent. With nothing to give, wait until there may be something, and let the plugin ask again."""
    if call.sent:
        await pools.database(outbox.mark_sent, call.sent)
    with listening(queue.changed, outbox.changed, supervisor.config_changed) as listener:
        messages = await pools.storing(outbox.unsent, call.bots)
        if not messages:
            news, hung_up = asyncio.ensure_future(listener.wait(FETCH_SECONDS)), asyncio.ensure_future(receive())
            try:
                await asyncio.wait((news, hung_up), return_when=asyncio.FIRST_COMPLETED)
            finally:
                news.cancel()
                hung_up.cancel()
    return {"messages": messages}
