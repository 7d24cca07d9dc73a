"""The audit trail, and when each client was last seen.

Records of reads are written in batches, so a hard kill can lose the last half second of them. Others are written
before the call answers.
"""

import asyncio
import json
import logging
from collections import deque
from datetime import datetime

from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from hermesbridge import retention
from hermesbridge.background import pools
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.lib.text import clip
from hermesbridge.links import Ids
from hermesbridge.models import AuditRecord, Client

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.5
MAX_RECORDS = 2_000_000

# Not model instances: making and saving one would be a twentieth of a read call.
_Row = tuple[datetime, str, str, str, str, int, str, str | None]
_INSERT = (
    f"INSERT INTO {AuditRecord._meta.db_table} (at, client, tool, subject, outcome, duration_ms, detail, links) "
    "VALUES (%s, %s, %s, %s, %s, %s, %s, %s)"
)

# Bounded, for when the database cannot be written.
_pending: deque[_Row] = deque(maxlen=20_000)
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
    call = (timezone.now(), client, clip(tool, 64), clip(subject, 1000))
    _pending.append((*call, outcome, round(seconds * 1000), clip(detail, 1000), json.dumps(links) if links else None))


async def flush() -> None:
    """Write what is pending. A failure here must not turn a call that worked into one that seems not to have."""
    records, last_seen = list(_pending), dict(_seen)
    _pending.clear()
    _seen.clear()
    if records or last_seen:
        try:
            await asyncio.shield(pools.database(_write, records, last_seen))
        except DatabaseError as error:
            logger.error("%d audit records wait to be written: %s", len(records), error)
            _pending.extendleft(reversed(records))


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
    newest = AuditRecord.objects.values_list("pk", flat=True).first() or 0
    for old in (AuditRecord.objects.filter(at__lt=cutoff), AuditRecord.objects.filter(pk__lte=newest - MAX_RECORDS)):
        retention.delete(old, 5000)


@transaction.atomic
def _write(records: list[_Row], last_seen: dict[int, datetime]) -> None:
    stored = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.executemany(_INSERT, [(stored(record[0]), *record[1:]) for record in records])
    for client_id, moment in last_seen.items():
        Client.objects.filter(pk=client_id).update(last_seen=moment)
