"""What the ledger must not keep: erased prompts, and old records."""

import asyncio
from datetime import datetime

from django.db.models import Q

from a2a.ledger import events
from a2a.ledger.states import ACTIVE
from a2a.models import Conversation, Task
from hermesbridge import retention
from hermesbridge.background import pools
from hermesbridge.lib.notifier import listening
from hermesbridge.storage import database

PURGE_GAP_SECONDS = 1

_UNNAMED = Q(key__regex=r"^conv-[0-9a-f]{24}$", context_id__regex=r"^codex-[0-9a-f]{32}$")


async def purge_erased_prompts() -> None:
    """The write-ahead log keeps old copies of pages. It is emptied at start-up too, after what a crash left."""
    with listening(events.prompt_erased) as listener:
        while True:
            purged = await pools.storing(database.checkpoint, 0.2)
            await asyncio.sleep(PURGE_GAP_SECONDS)
            await listener.wait(None if purged else 5)


def forget_finished(cutoff: datetime) -> None:
    """An open conversation that its holder named stays, since its name means it until it is closed."""
    retention.delete(Task.objects.filter(updated_at__lt=cutoff, held_until=None).exclude(state__in=ACTIVE))
    idle = Conversation.objects.filter(updated_at__lt=cutoff, tasks=None)
    retention.delete(idle.filter(Q(status=Conversation.Status.CLOSED) | Q(worker__isnull=False) | _UNNAMED))
