"""Peers' messages: storing each as a task in its conversation, and letting go of them."""

import hashlib
from datetime import datetime

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from a2a.ledger import conversations, submit
from a2a.ledger.kinds import KindRules
from a2a.ledger.states import ACTIVE, State
from a2a.models import Conversation, Kind, Task
from hermesbridge import retention
from hermesbridge.hermes_plugin.resolver import MOLECULE
from hermesbridge.lib.text import clip, digest
from identity import peers
from molecule.callbacks import CallbackPolicy
from molecule.models import Chat, Delivery, Message, MoleculeSettings, Offer, molecule_settings
from molecule.outbox import RUNTIME_PATIENCE
from molecule.wire import Inbound

HOLDER = conversations.Holder("molecule")
SHARED = "shared-conversation"
"""The account that nameless senders share, and the name of their conversation."""


@transaction.atomic
def accept(inbound: Inbound, policy: CallbackPolicy) -> Task | None:
    """Give the message's task, or None for a repeat. A refusal stores nothing."""
    chat = Chat.objects.filter(name=inbound.chat_id).first() or Chat(name=inbound.chat_id)
    if _is_repeat(inbound, chat):
        return None
    chat.callback_url = inbound.callback_url or chat.callback_url
    policy.approve(chat.callback_url)
    settings = policy.settings
    is_unknown = inbound.is_nameless and not peers.is_mapped(MOLECULE, inbound.sender)
    shared = is_unknown and settings.molecule_shared_conversation
    could_share = is_unknown and not shared
    if could_share and settings.sharing_offer == Offer.NOT_DUE:
        MoleculeSettings.objects.filter(sharing_offer=Offer.NOT_DUE).update(sharing_offer=Offer.SHOWN)
    task, _ = submit.submit(
        submit.Submission(
            HOLDER,
            inbound.content,
            Kind.MOLECULE,
            conversation_key=_conversation_key(inbound, settings.molecule_profile, shared),
            title=f"Molecule message from {clip(inbound.sender, 120)}",
            profile=settings.molecule_profile,
            instructions=inbound.introduction,
            sender=(MOLECULE, SHARED if shared else inbound.sender),
            backend="runs",
            patient=True,
        )
    )
    chat.conversation, chat.last_sender, chat.last_message_at = task.conversation, inbound.sender, timezone.now()
    chat.message_count += 1
    chat.save()
    chat.messages.create(
        name=inbound.message_id,
        thread=inbound.thread_id,
        callback_url=chat.callback_url,
        is_nameless=inbound.is_nameless,
        task=task,
    )
    return task


def _is_repeat(inbound: Inbound, chat: Chat) -> bool:
    if not chat.pk or not inbound.message_id:
        return False
    # An id alone does not make a repeat, since a sender's counter may start again.
    same_content = Q(task__prompt_hash=digest(inbound.content)) | Q(task=None)
    return Message.objects.filter(same_content, name=inbound.message_id, chat=chat).exists()


def start_afresh(chat: Chat) -> None:
    """Have the chat's next message begin a new conversation, in each of its threads."""
    its_own = Q(pk=chat.conversation_id) | Q(key__contains=f" #{_mark(chat.name)}.")
    Conversation.objects.filter(its_own, holder=HOLDER.name).update(status=Conversation.Status.CLOSED)


def _conversation_key(inbound: Inbound, profile: str, shared: bool) -> str:
    # A conversation keeps its profile, so another profile has another key. The marks keep look-alikes apart.
    if shared:
        return f"{SHARED} @{profile}"
    label = "/".join(clip(part, 60) for part in (inbound.chat_id, inbound.thread_id) if part)
    return f"{label} @{profile} #{_mark(inbound.chat_id)}.{_mark(inbound.thread_id)}"


def _mark(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


def forget_answered_messages(cutoff: datetime) -> None:
    """Delete old messages.

    A message that is owed its reply stays. So do the conversation and callback of a chat that ever came back.

    The stock runtime makes a chat of each message, so those that did not come back must go.
    """
    lone = Conversation.objects.filter(holder=HOLDER.name, turn_count=1, updated_at__lt=cutoff)
    lone.filter(status=Conversation.Status.OPEN).update(status=Conversation.Status.CLOSED)
    owed = Q(task__state__in=ACTIVE) | Q(delivery__status=Delivery.Status.WAITING)
    retention.delete(Message.objects.filter(received_at__lt=cutoff).exclude(owed))
    retention.delete(Chat.objects.filter(last_message_at__lt=cutoff, message_count=1, messages=None))


def _objection(task: Task) -> str:
    if task.state in ACTIVE and not molecule_settings().molecule_enabled:
        return "The owner turned Molecule off."
    # Only the stock runtime sends nameless messages, and how long that one waits is known.
    overdue = task.state == State.QUEUED and timezone.now() - task.created_at >= RUNTIME_PATIENCE
    if overdue and Message.objects.filter(task=task, is_nameless=True).exists():
        return "It waited ten minutes, and the runtime no longer takes its reply."
    return ""


TASK_KIND = KindRules(Kind.MOLECULE, _objection)
