"""Each message that reaches Hermes's gateway: who sent it, for the log, the admin and `/identity`."""

import asyncio
import os
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from . import log, reports, shared_folder
from .resolver import BRIDGE, TERMINAL, Directory, Person, Resolution, account_key, resolve


@dataclass(frozen=True)
class Sender:
    """Someone on a chat platform. Some platforms give a second id."""

    platform: str = ""
    id: str = ""
    other_id: str = ""

    @classmethod
    def of(cls, platform: Any, user_id: Any, user_id_alt: Any) -> "Sender":
        name = str(getattr(platform, "value", platform) or "").lower()
        # A chat platform that happens to have one of these names must not speak for the terminal or for a client.
        if name in (BRIDGE, TERMINAL[0]) or user_id is None:
            return cls(name)
        return cls(name, str(user_id), str(user_id_alt or ""))

    def __str__(self) -> str:
        return f"{self.platform} {self.id!r:.100}"

    def account(self, directory: Directory) -> str | None:
        """Give the id by which it is mapped."""
        ids = filter(None, (self.id, self.other_id))
        return next((each for each in ids if account_key(self.platform, each) in directory.accounts), None)

    def resolve(self, directory: Directory) -> Resolution:
        if not self.id:
            return Resolution(None, "Hermes did not say who is writing")
        return resolve(directory, Person(self.platform, self.account(directory) or self.id))


_sender: ContextVar[Sender | None] = ContextVar("hermesbridge_sender", default=None)
_is_gateway = False


def install(ctx: Any) -> None:
    ctx.register_hook("pre_gateway_dispatch", _on_message)


def caller() -> Sender | None:
    """Say who typed the slash command being handled; None for the terminal. A gateway never counts as the terminal."""
    seems_a_gateway = os.environ.get("_HERMES_GATEWAY") == "1" and on_event_loop()
    if _is_gateway or seems_a_gateway:
        return _sender.get() or Sender()
    return None


def on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _on_message(event: Any = None, **_: Any) -> None:
    global _is_gateway
    _is_gateway = True
    _sender.set(None)  # This context may be a copy of an earlier sender's.
    with log.never_failing("reading a message's sender"):
        source = event.source
        sender = Sender.of(source.platform, source.user_id, getattr(source, "user_id_alt", None))
        _sender.set(sender)
        if directory := shared_folder.directory():
            log.resolved(f"the message from {sender}", sender.resolve(directory))
            if sender.id and not sender.account(directory):
                reports.unmapped_account(sender.platform, sender.id, str(getattr(source, "user_name", None) or ""))
