"""Molecule's background work."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q

from a2a.models import Conversation
from a2a.states import ACTIVE
from hermesbridge import runtime, threads
from hermesbridge.bell import listening
from molecule import courier, inbox
from molecule.models import Chat, Delivery, Message

runtime.loops.add(courier.deliver)
runtime.startup_steps.add(inbox.cancel_if_switched_off)


@runtime.loops.add
async def obey_the_switch() -> None:
    with listening(runtime.config_changed) as listener:
        while True:
            await threads.database(inbox.cancel_if_switched_off)
            await listener.wait()


@runtime.cleanups.add
def forget_answered_messages(cutoff: datetime) -> None:
    """A message that is owed its reply stays. So do the conversation and callback of a chat that ever came back.

    The stock runtime makes a chat of each message, so those that did not come back must go.
    """
    lone = Conversation.objects.filter(holder=inbox.HOLDER.name, turn_count=1, updated_at__lt=cutoff)
    lone.filter(status=Conversation.Status.OPEN).update(status=Conversation.Status.CLOSED)
    owed = Q(task__state__in=ACTIVE) | Q(delivery__status=Delivery.Status.WAITING)
    messages = Message.objects.filter(received_at__lt=cutoff).exclude(owed)
    chats = Chat.objects.filter(last_message_at__lt=cutoff, message_count=1, messages=None)
    for old in (messages, chats):
        # A slice at a time, so that no other writer waits long.
        while True:
            with transaction.atomic():
                if not old.model.objects.filter(pk__in=old.order_by().values("pk")[:500]).delete()[0]:
                    break
