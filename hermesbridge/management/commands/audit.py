import json
import time
from collections.abc import Callable
from typing import Any

from django.core.management import CommandParser
from django.db.models import Q

from hermesbridge.auth import clients
from hermesbridge.lib import visible
from hermesbridge.lib.text import encodable
from hermesbridge.management.base import BridgeCommand, add_limit, local_time
from hermesbridge.models import AuditRecord
from hermesbridge.models.audit import AuditRecords

POLL_SECONDS = 0.25


class Command(BridgeCommand):
    help = "Show the latest calls that clients made and how each ended, and what you changed."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--client", metavar="NAME", help="only this client's")
        parser.add_argument("--refused", action="store_true", help="only those that were refused or failed")
        parser.add_argument("--follow", action="store_true", help="go on printing new calls, until Ctrl-C")
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")
        add_limit(parser, 100)

    def writes(self, options: dict[str, Any]) -> bool:
        """To follow, it needs the database itself, and not a migrated copy."""
        return bool(options["follow"])

    def handle(self, *args: Any, **options: Any) -> None:
        records, show = AuditRecord.objects.all(), _as_json if options["json"] else _as_line
        if name := encodable(options["client"] or ""):
            # Records outlive a client, and some callers, such as Molecule, are none.
            records = records.filter(client=name if records.filter(client=name).exists() else clients.named(name).name)
        if options["refused"]:
            records = records.refused()
        seen = _newest()
        latest = list(records.filter(pk__lte=seen)[: options["limit"]])
        for record in reversed(latest):
            self.say(show(record))
        if not (latest or options["json"] or options["follow"]):
            self.say("No such call is on record.")
        if options["follow"]:
            self._follow(records, seen, show)

    def _follow(self, records: AuditRecords, seen: int, show: Callable[[AuditRecord], str]) -> None:
        """A call that waited for the owner is printed once more, when it is known how it ended."""
        waiting = AuditRecord.objects.filter(outcome=AuditRecord.WAITING).values_list("pk", flat=True)
        undecided = set(waiting.filter(pk__lte=seen))
        while self.has_reader:
            time.sleep(POLL_SECONDS)
            before, seen = seen, _newest()
            still_undecided = set(waiting.filter(pk__lte=seen))
            news = Q(pk__gt=before, pk__lte=seen) | Q(pk__in=undecided - still_undecided)
            for record in records.filter(news).order_by("id"):
                self.say(show(record))
            undecided = still_undecided


def _newest() -> int:
    return AuditRecord.objects.values_list("pk", flat=True).first() or 0


def _as_json(record: AuditRecord) -> str:
    fields = {name: getattr(record, name) for name in ("client", "tool", "subject", "outcome", "detail", "duration_ms")}
    return json.dumps({"id": record.pk, "at": record.at.isoformat(), **fields, **(record.links or {})})


def _as_line(record: AuditRecord) -> str:
    line = f"{local_time(record.at)}  {record.client:12}  {record.tool:16}  {record.outcome:14}  {record.subject}"
    return visible.one_line(f"{line}  ({record.detail})" if record.detail else line.rstrip())
