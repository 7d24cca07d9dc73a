"""What clients have called, and what they were refused."""

from datetime import datetime

from django.db.models import OuterRef, Subquery
from django.utils import timezone

from hermesbridge.dashboard import hourly, registry
from hermesbridge.dashboard.registry import ROWS, Context, Width, panel
from hermesbridge.models import AuditRecord, Client


@panel(50, "dashboard/chart.html")
def last_day() -> Context:
    charts = []
    for series in registry.series:
        bars = series.bars(timezone.now())
        amounts = [bar.amount for bar in bars]
        charts.append({"name": series.name, "bars": bars, "total": f"{sum(amounts):,}", "peak": max(amounts)})
    return {"charts": charts}


def _calls_between(start: datetime, end: datetime) -> int:
    return AuditRecord.objects.filter(at__gte=start, at__lt=end).count()


registry.series.add(hourly.Series("calls", _calls_between))


@panel(60, "dashboard/calls.html")
def calls() -> Context:
    return {"records": AuditRecord.objects.all()[:ROWS]}


@panel(61, "dashboard/refusals.html")
def refusals() -> Context:
    records = AuditRecord.objects.exclude(outcome=AuditRecord.OK)[:ROWS]
    return {"rows": [(record, registry.offer_for(record)) for record in records]}


@panel(70, "dashboard/clients.html", Width.FULL)
def clients() -> Context:
    newest = Subquery(AuditRecord.objects.filter(client=OuterRef("name")).values("pk")[:1])
    active = list(Client.objects.filter(revoked=False).annotate(last_call=newest))
    records = AuditRecord.objects.in_bulk([client.last_call for client in active if client.last_call])
    return {"rows": [(client, records.get(client.last_call)) for client in active]}
