"""What is yet to be sent to each paired chat: the requests that wait, and notices."""

import secrets
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import Any

from django.db import transaction
from django.utils import timezone

from hermesbridge.approvals import queue
from hermesbridge.chat import wording
from hermesbridge.hermes_plugin.chat_terms import Part
from hermesbridge.lib.notifier import Notifier
from hermesbridge.models import ChatMessage, PairedChat

BATCH = 10
"""The plugin is given this many for one chat at a time."""
MAX_NOTICES = 20
"""While a chat cannot be reached, it keeps only the latest."""
LIFETIME = timedelta(days=1)

changed = Notifier()


def tell(heading: str, text: str) -> None:
    """Leave a notice for each chat. The heading must hold only the bridge's own words."""
    for chat in PairedChat.objects.all():
        chat.messages.create(parts=[wording.own(heading), wording.excerpt(text, chat.platform)])
        older = chat.messages.filter(approval_id="").order_by("-id")[MAX_NOTICES:]
        ChatMessage.objects.filter(pk__in=older.values("pk")).delete()
        transaction.on_commit(changed.notify)


def unsent(bots: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """Give what the chats of these bots, each a profile and a platform, have not had. Requests come first."""
    found = []
    for chat in PairedChat.objects.all():
        if (chat.profile, chat.platform) in bots:
            place = {"profile": chat.profile, "platform": chat.platform, "chat_id": chat.chat_id}
            messages = islice(chain(_requests(chat), _notices(chat)), BATCH)
            found += [{"id": pk, "parts": parts} | place for pk, parts in messages]
    return found


def mark_sent(ids: list[int]) -> None:
    messages = ChatMessage.objects.filter(pk__in=ids)
    messages.filter(approval_id="").delete()
    messages.update(is_sent=True)


def forget(_cutoff: datetime) -> None:
    ChatMessage.objects.filter(created_at__lt=timezone.now() - LIFETIME).delete()


def _requests(chat: PairedChat) -> Iterator[tuple[int, list[Part]]]:
    """A request that has changed since it was shown is sent again, with a new code."""
    for approval in queue.waiting().filter(choice=""):
        shown = {"approval_id": approval.public_id, "fingerprint": wording.fingerprint(approval)}
        message, _ = chat.messages.get_or_create(defaults={"code": secrets.token_hex(4)}, **shown)
        if not message.is_sent:
            yield message.pk, wording.request(approval, message.code, chat.platform).parts


def _notices(chat: PairedChat) -> Iterator[tuple[int, list[Part]]]:
    yield from chat.messages.filter(approval_id="").order_by("id").values_list("pk", "parts")
