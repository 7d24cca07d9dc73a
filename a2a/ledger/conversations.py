"""Conversations, and the holders that they and their tasks belong to."""

from dataclasses import dataclass, field

from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from a2a.ledger.states import NEVER_TAKEN, State
from a2a.models import Conversation, Task
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError


@dataclass(frozen=True)
class Holder:
    """Whose task it is. Keys and ids mean something only among one holder's records."""

    name: str
    client_id: int | None = None
    oauth_grant_id: int | None = field(default=None, compare=False)

    @classmethod
    def of(cls, caller: Caller) -> "Holder":
        return cls(f"client:{caller.id}", caller.id, caller.grant_id)


OWNER = Holder("owner")


def named(holder: Holder, key: str = "", context_id: str = "") -> QuerySet[Conversation]:
    """Find the holder's conversations that match, newest first and each with its `last_task_id`.

    An empty name matches any.
    """
    names = {name: value for name, value in (("key", key), ("context_id", context_id)) if value}
    last = Task.objects.filter(conversation=OuterRef("pk")).order_by("-id").values("public_id")[:1]
    return Conversation.objects.filter(holder=holder.name, **names).annotate(last_task_id=Subquery(last))


def find(holder: Holder, key: str, context_id: str) -> Conversation:
    """Find a conversation by its id or key.

    A key means its open conversation, which is always its newest, or else the last that it had.
    """
    if key or context_id:
        conversation = named(holder, key, context_id).first()
        if conversation:
            return conversation
    message = "Give the conversation_key or context_id of a conversation of yours. The list action shows them."
    raise BridgeError("context_not_found", message, status=404)


def has_used(conversation: Conversation, turns: int) -> bool:
    """Tell whether a conversation has had so many turns. A task that Hermes certainly never had is none."""
    if conversation.turn_count < turns:
        return False
    waited_in_vain = Q(state=State.FAILED, error_code__in=NEVER_TAKEN, hermes_id="")
    never_sent = Q(state__in=(State.FAILED, State.CANCELED)) & ~Q(events__name=State.SUBMITTED)
    return conversation.turn_count - conversation.tasks.filter(waited_in_vain | never_sent).count() >= turns


def close(conversations: QuerySet[Conversation]) -> int:
    """Free their keys, and say how many were open. Their tasks carry on, and Hermes keeps its sessions."""
    still_open = conversations.filter(status=Conversation.Status.OPEN)
    return still_open.update(status=Conversation.Status.CLOSED, updated_at=timezone.now())
