"""The audit trail, and when each client was last seen.

Records of reads are written in batches, so a hard kill can lose the last half second of them. Others are written
before the call answers.
"""

import asyncio
import logging
from collections import deque
from datetime import datetime

from django.db import DatabaseError, transaction
from django.utils import timezone

from hermesbridge import threads
from hermesbridge.bell import Bell, listening
from hermesbridge.models import AuditRecord, Client
from hermesbridge.text import clip

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.5
MAX_RECORDS = 2_000_000

# Bounded, for when the database cannot be written.
_pending: deque[AuditRecord] = deque(maxlen=20_000)
_seen: dict[int, datetime] = {}
_waiting = Bell()


def seen(client_id: int) -> None:
    if not _seen:
        _waiting.ring()
    _seen[client_id] = timezone.now()


def note(client: str, tool: str, subject: str, outcome: str, seconds: float) -> None:
    """Add a record to the next batch. Call it on the event loop."""
    if not _pending:
        _waiting.ring()
    _pending.append(
        AuditRecord(
            client=client,
            tool=clip(tool, 64),
            subject=clip(subject, 1000),
            outcome=outcome,
            duration_ms=round(seconds * 1000),
        )
    )


async def flush() -> None:
    """Write what is pending. A failure here must not turn a call that worked into one that seems not to have."""
    records, last_seen = list(_pending), dict(_seen)
    _pending.clear()
    _seen.clear()
    if records or last_seen:
        try:
            await asyncio.shield(threads.database(_write, records, last_seen))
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
    """Delete old records a slice at a time, so that no other writer waits long."""
    newest = AuditRecord.objects.values_list("pk", flat=True).first() or 0
    for old in (AuditRecord.objects.filter(at__lt=cutoff), AuditRecord.objects.filter(pk__lte=newest - MAX_RECORDS)):
        while AuditRecord.objects.filter(pk__in=old.order_by().values("pk")[:5000]).delete()[0]:
            pass


@transaction.atomic
def _write(records: list[AuditRecord], last_seen: dict[int, datetime]) -> None:
    for record in records:
        record.pk = None  # A batch that was rolled back has ids that may be taken by now.
    AuditRecord.objects.bulk_create(records)
    for client_id, moment in last_seen.items():
        Client.objects.filter(pk=client_id).update(last_seen=moment)
