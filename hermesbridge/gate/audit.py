"""The audit trail, and when each client was last seen.

Records of reads are written in batches, so a hard kill can lose the last half second of them. Others are written
before the call answers.
"""

import asyncio
import json
import logging
from collections import defaultdict, deque
from datetime import datetime
from functools import partial
from heapq import merge
from operator import itemgetter

from django.db import DatabaseError, connection, transaction
from django.db.models import Count, Q
from django.utils import timezone

from hermesbridge import retention
from hermesbridge.background import pools
from hermesbridge.gate import tools
from hermesbridge.lib import redaction
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.lib.text import clip
from hermesbridge.links import Ids
from hermesbridge.models import AuditRecord, Client

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.5
MAX_RECORDS = 2_000_000
MAX_TEXT_BYTES = 1000

# Not model instances: making and saving one would be a twentieth of a read call.
_Row = tuple[datetime, str, str, str, str, int, str, str | None]
_INSERT = (
    f"INSERT INTO {AuditRecord._meta.db_table} (at, client, tool, subject, outcome, duration_ms, detail, links) "
    "VALUES (%s, %s, %s, %s, %s, %s, %s, %s)"
)

# Bounded for each client, for when the database cannot be written.
_pending: defaultdict[str, deque[_Row]] = defaultdict(partial(deque, maxlen=20_000))
_seen: dict[int, datetime] = {}
_waiting = Notifier()


def seen(client_id: int) -> None:
    if not _seen:
        _waiting.notify()
    _seen[client_id] = timezone.now()


def note(
    client: str, tool: str, subject: str, outcome: str, seconds: float, detail: str = "", links: Ids | None = None
) -> None:
    """Add a record to the next batch. Call it on the event loop."""
    if not _pending:
        _waiting.notify()
    call = (timezone.now(), client, clip(tool, 64), _cut(subject), outcome)
    _pending[client].append((*call, round(seconds * 1000), _cut(detail), json.dumps(links) if links else None))


async def flush() -> None:
    """Write what is pending. A failure here must not turn a call that worked into one that seems not to have."""
    records, last_seen = list(merge(*_pending.values(), key=itemgetter(0))), dict(_seen)
    _pending.clear()
    _seen.clear()
    if records or last_seen:
        try:
            await asyncio.shield(pools.database(_write, records, last_seen))
        except DatabaseError as error:
            logger.error("%d audit records wait to be written: %s", len(records), error)
            for record in reversed(records):
                _pending[record[1]].appendleft(record)


async def write_batches() -> None:
    with listening(_waiting) as listener:
        try:
            while True:
                await listener.wait(5 if _pending else None)
                await asyncio.sleep(BATCH_SECONDS)
                await flush()
        finally:
            await flush()


def forget(cutoff: datetime) -> None:
    """Delete the old records. If too many remain, the clients that have the most lose some."""
    retention.delete(AuditRecord.objects.filter(at__lt=cutoff), 5000)
    counts = AuditRecord.objects.values_list("client").annotate(count=Count("pk")).order_by("count")
    room = MAX_RECORDS
    for earlier, (client, count) in enumerate(counts):
        kept = min(count, room // (len(counts) - earlier))
        room -= kept
        _thin_out(client, count - kept)


def _thin_out(client: str, excess: int) -> None:
    """Delete a client's oldest records: reads first, then refusals, so that no flood hides what it changed."""
    reads = Q(tool__in=[tool.name for tool in tools.registry if tool.effect is tools.Effect.READS])
    for kind in (reads & Q(outcome=AuditRecord.OK), reads, ~Q(outcome=AuditRecord.OK) & Q(links__isnull=True), Q()):
        records = AuditRecord.objects.filter(kind, client=client).order_by("pk")
        if excess and (going := min(excess, records.count())):
            retention.delete(records.filter(pk__lte=records[going - 1].pk), 5000)
            excess -= going


def _cut(text: str) -> str:
    """Take the secrets out first, since one that is cut short has lost its shape."""
    text = clip(text and redaction.secrets_in(text[: 4 * MAX_TEXT_BYTES]), MAX_TEXT_BYTES)
    if text.isascii() or len(data := text.encode()) <= MAX_TEXT_BYTES:
        return text
    return data[: MAX_TEXT_BYTES - len("…".encode())].decode(errors="ignore") + "…"


@transaction.atomic
def _write(records: list[_Row], last_seen: dict[int, datetime]) -> None:
    stored = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.executemany(_INSERT, [(stored(record[0]), *record[1:]) for record in records])
    for client_id, moment in last_seen.items():
        Client.objects.filter(pk=client_id).update(last_seen=moment)
