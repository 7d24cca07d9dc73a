"""The audit trail, and when each client was last seen.

Records of reads are written in batches, so a hard kill can lose the last half second of them. Others are written
before the call answers. No caller can fill the trail with refusals: past a rate, they are only counted.
"""

import asyncio
import json
import logging
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from heapq import merge
from operator import itemgetter
from typing import Self

from django.db import DatabaseError, connection, transaction
from django.db.models import Count, Q
from django.utils import timezone

from hermesbridge import hooks, retention
from hermesbridge.approvals import trail
from hermesbridge.auth.clients import Caller
from hermesbridge.auth.oauth import grants
from hermesbridge.auth.tokens import digest
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import tools
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.limits import Allowance
from hermesbridge.lib import redaction
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.lib.text import clip
from hermesbridge.links import Ids, ids_in
from hermesbridge.models import AuditRecord, Client
from hermesbridge.storage import config_cache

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

_ABOUT_CONTENT = (400, 409, 422)
"""An error with one of these statuses finds fault with what was sent, and may quote that or a file."""
_FROM_A_QUOTATION = re.compile(r"""(?:(?<!\w)['"“]|\n).*""", re.DOTALL)
DEAD_TOKEN_QUIET_SECONDS = 60
UNKNOWN = "(unknown)"
REFUSALS_A_MINUTE = 120
SUM_UP_SECONDS = 60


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
    reads = Q(tool__in=[tool.name for tool in hooks.tools if tool.effect is tools.Effect.READS])
    for kind in (reads & Q(outcome=AuditRecord.OK), reads, ~Q(outcome=AuditRecord.OK) & Q(links__isnull=True), Q()):
        records = AuditRecord.objects.filter(kind, client=client).order_by("pk")
        if not excess:
            return
        going = min(excess, records.count())
        if going:
            retention.delete(records.filter(pk__lte=records[going - 1].pk), 5000)
            excess -= going


def _cut(text: str) -> str:
    """Take the secrets out first, since one that is cut short has lost its shape."""
    if not text:
        return ""
    text = clip(redaction.secrets_in(text[: 4 * MAX_TEXT_BYTES]), MAX_TEXT_BYTES)
    data = text.encode()
    if len(data) <= MAX_TEXT_BYTES:
        return text
    return data[: MAX_TEXT_BYTES - len("…".encode())].decode(errors="ignore") + "…"


@transaction.atomic
def _write(records: list[_Row], last_seen: dict[int, datetime]) -> None:
    stored = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.executemany(_INSERT, [(stored(record[0]), *record[1:]) for record in records])
    if any(record[4] == AuditRecord.WAITING for record in records):
        trail.settle()
    if linked := [(record[2], json.loads(record[7])) for record in records if record[7]]:
        for hook in hooks.after_calls_recorded:
            hook(linked)
    for client_id, moment in last_seen.items():
        Client.objects.filter(pk=client_id).update(last_seen=moment)


class PartlyRefused(str):
    """A tool's text, when the tool did only a part of what was asked. The errors go on the call's record."""

    errors: Sequence[BridgeError]

    def __new__(cls, text: str, errors: Sequence[BridgeError]) -> Self:
        self = super().__new__(cls, text)
        self.errors = errors
        return self


@dataclass
class AuditEntry:
    """The audit record of a call in progress."""

    subject: str = ""
    outcome: str = AuditRecord.OK
    detail: str = ""
    links: Ids = field(default_factory=dict)

    def refuse(self, error: BridgeError) -> None:
        self.outcome, self.detail = error.code, _reason(error)

    def read(self, reply: object) -> None:
        """Take from a reply the records that it names, and any failure that it reports without raising."""
        is_undecided = isinstance(reply, PromptQuestion) or (isinstance(reply, dict) and "approval" in reply)
        if is_undecided and "approval_id" in self.links:
            self.outcome = AuditRecord.WAITING
        if isinstance(reply, PartlyRefused) and reply.errors:
            self.outcome = AuditRecord.PARTLY_REFUSED
            self.detail = " ".join(f"{error.code}: {_reason(error)}" for error in reply.errors)
        elif isinstance(reply, dict):
            self.links |= ids_in(reply)
            self.subject = self.subject or next((each for each in self.links.values() if isinstance(each, str)), "")
            error = reply["error"] if isinstance(reply.get("error"), dict) else {}
            self.detail = str(error.get("message", self.detail))
            if reply.get("ok") is False:
                self.outcome = str(error.get("code", "failed"))


def _reason(error: BridgeError) -> str:
    return _FROM_A_QUOTATION.sub("…", error.cause) if error.status in _ABOUT_CONTENT else error.cause


_dead_token_noted_at: dict[tuple[str, str], float] = {}
_unrecorded_dead_tokens: Counter[tuple[str, str]] = Counter()


@config_cache.cached
def _holders() -> dict[str, tuple[str, bool]]:
    return {client.token_hash: (client.name, client.revoked) for client in Client.objects.all()}


def note_dead_token(token: str, route: str, *, tunnelled: bool = False) -> None:
    """Record a refused token: at most once a minute for each client, and once for all that are nobody's.

    Call it on the event loop. `route` is a policy's path, never one that holds the token.
    """
    name, revoked = _holders().get(digest(token), (UNKNOWN, False))
    if acts_as := grants.client_name(token):
        name, cause = acts_as, f"An app's OAuth token for client {acts_as} does not open this. See `oauth list`."
    elif name == UNKNOWN:
        cause = "The token is no client's: it was replaced, has expired, or never was one."
    elif revoked:
        cause = f"Client {name} is revoked."
    elif tunnelled:
        cause = f"Client {name} is not remote."
    else:
        cause = f"Client {name} may not use its token here."
    key, now = (name, cause), time.monotonic()
    if key in _dead_token_noted_at and now - _dead_token_noted_at[key] < DEAD_TOKEN_QUIET_SECONDS:
        _unrecorded_dead_tokens[key] += 1
        return
    _dead_token_noted_at[key] = now
    detail = cause
    if tunnelled:
        detail += " The call came through the tunnel."
    if earlier := _unrecorded_dead_tokens.pop(key, 0):
        detail += f" Calls like it since the last such record: {earlier:,}."
    logger.info("A call to %s was refused. %s", route, detail)
    note(name, route, "", "unauthorized", 0, detail)


_allowances: defaultdict[tuple[int, str], Allowance] = defaultdict(partial(Allowance, REFUSALS_A_MINUTE))
_unrecorded_refusals: defaultdict[str, Counter[str]] = defaultdict(Counter)


def passes_over_refusal(caller: Caller, code: str) -> bool:
    """Say whether a refusal is one too many for a record of its own. If so, it is only counted."""
    if not _allowances[caller.id, caller.token_hash].take():
        return False
    _unrecorded_refusals[caller.name][code] += 1
    return True


def sum_up_refusals() -> None:
    """Give each client one record for the refusals that have none."""
    while _unrecorded_refusals:
        name, codes = _unrecorded_refusals.popitem()
        counts = ", ".join(f"{code} {count:,}" for code, count in codes.most_common())
        detail = f"{codes.total():,} more calls were refused, too many to record singly: {counts}."
        note(name, "(many)", "", codes.most_common(1)[0][0], 0, detail)


async def sum_up_refusals_each_minute() -> None:
    try:
        while True:
            await asyncio.sleep(SUM_UP_SECONDS)
            sum_up_refusals()
    finally:
        sum_up_refusals()
        await flush()
