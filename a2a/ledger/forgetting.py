"""What the ledger must not keep: erased prompts, and old records."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import datetime

from django.db import connections, transaction
from django.db.models import Q, QuerySet

from a2a.ledger import news
from a2a.models import Conversation, Task
from a2a.states import ACTIVE
from hermesbridge import threads
from hermesbridge.bell import listening

PURGE_GAP_SECONDS = 1
SLICE = 200

_UNNAMED = Q(key__regex=r"^conv-[0-9a-f]{24}$", context_id__regex=r"^codex-[0-9a-f]{32}$")


async def purge_erased_prompts() -> None:
    """The write-ahead log keeps old copies of pages. It is emptied at start-up too, after what a crash left."""
    with listening(news.prompt_erased) as listener:
        while True:
            purged = await threads.slow(_empty_log)
            await asyncio.sleep(PURGE_GAP_SECONDS)
            await listener.wait(None if purged else 5)


def forget_finished(cutoff: datetime) -> None:
    """An open conversation that its holder named stays, since its name means it until it is closed."""
    _delete(Task.objects.filter(updated_at__lt=cutoff, held_until=None).exclude(state__in=ACTIVE))
    idle = Conversation.objects.filter(updated_at__lt=cutoff, tasks=None)
    _delete(idle.filter(Q(status=Conversation.Status.CLOSED) | Q(worker__isnull=False) | _UNNAMED))


def _empty_log() -> bool:
    # A connection of its own that gives up soon: while this waits for a reader, such as a backup, nobody can write.
    with closing(sqlite3.connect(connections.settings["default"]["NAME"], timeout=0.2)) as database:
        busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not busy


def _delete(records: QuerySet[Task] | QuerySet[Conversation]) -> None:
    """A slice at a time, so that no other writer waits long."""
    while some := list(records.order_by().values_list("pk", flat=True)[:SLICE]):
        with transaction.atomic():
            records.filter(pk__in=some).only("pk").delete()
