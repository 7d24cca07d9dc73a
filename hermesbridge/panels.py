"""The core's part of the dashboard: the checklist, approvals, the two switches, and recent calls."""

from datetime import datetime

from django.db.models import OuterRef, Subquery
from django.urls import reverse
from django.utils import timezone

from hermesbridge import hooks
from hermesbridge.approvals import queue
from hermesbridge.connect.targets import TARGETS
from hermesbridge.dashboard.panel import ROWS, ChecklistItem, PanelContext, Series, Width, offer_for, panel
from hermesbridge.lib import program
from hermesbridge.models import AuditRecord, Client, bridge_settings


@panel(0, "dashboard/checklist.html", Width.FULL)
def checklist() -> PanelContext:
    steps = sorted((step() for step in hooks.checklist), key=lambda step: step.position)
    return None if all(step.done for step in steps) else {"steps": steps, "program": program.NAME}


def connect_a_client() -> ChecklistItem:
    return ChecklistItem(
        20,
        "Connect a client",
        done=Client.objects.filter(revoked=False).exists(),
        advice=f"One command registers the bridge with any of: {', '.join(TARGETS)}.",
        command="connect codex",
        url=reverse("admin:hermesbridge_client_add"),
        link="Add another kind of client",
    )


@panel(-1, "approvals/panel.html", Width.FULL)
def approvals() -> PanelContext:
    # Each client, and each task in flight, can have only a few waiting, so all are listed.
    waiting = list(queue.waiting())
    return {"approvals": waiting} if waiting else None


@panel(11, "dashboard/kill_switch.html", Width.THIRD)
def kill_switch() -> PanelContext:
    return {"on": bridge_settings().read_only}


@panel(12, "dashboard/paused.html", Width.THIRD)
def paused() -> PanelContext:
    return {"on": bridge_settings().paused}


@panel(50, "dashboard/chart.html")
def last_day() -> PanelContext:
    charts = []
    for series in hooks.charts:
        bars = series.bars(timezone.now())
        amounts = [bar.amount for bar in bars]
        charts.append({"name": series.name, "bars": bars, "total": f"{sum(amounts):,}", "peak": max(amounts)})
    return {"charts": charts}


def _calls_between(start: datetime, end: datetime) -> int:
    return AuditRecord.objects.filter(at__gte=start, at__lt=end).count()


CALLS_CHART = Series("calls", _calls_between)


@panel(60, "dashboard/calls.html")
def calls() -> PanelContext:
    return {"records": AuditRecord.objects.all()[:ROWS]}


@panel(61, "dashboard/refusals.html")
def refusals() -> PanelContext:
    records = AuditRecord.objects.exclude(outcome=AuditRecord.OK)[:ROWS]
    return {"rows": [(record, offer_for(record)) for record in records]}


@panel(70, "dashboard/clients.html", Width.FULL)
def clients() -> PanelContext:
    newest = Subquery(AuditRecord.objects.filter(client=OuterRef("name")).values("pk")[:1])
    active = list(Client.objects.filter(revoked=False).annotate(last_call=newest))
    records = AuditRecord.objects.in_bulk([client.last_call for client in active if client.last_call])
    return {"rows": [(client, records.get(client.last_call)) for client in active]}
