"""Pairing a chat, and ending that."""

import secrets
from collections.abc import Iterator
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from hermesbridge import owner_log
from hermesbridge.auth.standing_rights import Right
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.chat_terms import Sender
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, digest
from hermesbridge.models import ChatMessage, ChatPairing, PairedChat

LIFETIME = timedelta(minutes=10)


@transaction.atomic
def begin() -> str:
    """Give the command that pairs a chat. Any earlier one no longer does."""
    code = secrets.token_hex(6)
    ChatPairing.objects.all().delete()
    ChatPairing.objects.create(code_hash=digest(code), expires_at=timezone.now() + LIFETIME)
    return f"/pair_{code}"


def spend(code: str) -> bool:
    """Use a code up, and say whether it was still good."""
    deleted, _ = ChatPairing.objects.filter(code_hash=digest(code), expires_at__gt=timezone.now()).delete()
    return bool(deleted)


def complete(code: str, sender: Sender) -> bool:
    with owner_log.recording("by a pairing code, in that chat"), transaction.atomic():
        if not spend(code):
            return False
        place = {"profile": sender.profile, "platform": sender.platform, "chat_id": sender.chat_id}
        account = {"user_id": sender.user_id, "name": clip(sender.name, 100)}
        PairedChat.objects.update_or_create(defaults=account, create_defaults=account, **place)
    return True


def chat_of(sender: Sender) -> PairedChat | None:
    chats = PairedChat.objects.filter(profile=sender.profile, platform=sender.platform, chat_id=sender.chat_id)
    return chats.filter(user_id=sender.user_id).first()


def numbered(number: str) -> PairedChat:
    for chat in PairedChat.objects.all():
        if str(chat.pk) == number.strip():
            return chat
    cause, remedy = f"There is no paired chat {clip(number, 40)!r}.", f"`{program.NAME} chat list` shows their ids."
    raise BridgeError("not_found", cause, remedy, status=404)


def is_in_use() -> bool:
    return PairedChat.objects.exists() or ChatPairing.objects.filter(expires_at__gt=timezone.now()).exists()


def rights() -> Iterator[Right]:
    for chat in PairedChat.objects.all():
        key = ("chat", chat.profile, chat.platform, chat.chat_id, chat.user_id)
        loss = f"The chat with {chat} is no longer paired. `{program.NAME} chat pair` pairs it again."
        yield Right(key, chat.delete, loss, is_way_in=True)


def forget_codes() -> None:
    """A copy of the data folder may hold codes that have been used since."""
    ChatPairing.objects.all().delete()
    ChatMessage.objects.all().delete()
