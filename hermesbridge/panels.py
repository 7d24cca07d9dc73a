"""The core's part of the dashboard: what needs the owner, the checklist, the two switches, and recent calls."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import OuterRef, Subquery
from django.urls import reverse
from django.utils import timezone

from hermesbridge import hooks
from hermesbridge.approvals import queue
from hermesbridge.connect.targets import TARGETS
from hermesbridge.dashboard import needs
from hermesbridge.dashboard.needs import Need, Urgency
from hermesbridge.dashboard.panel import ROWS, ChecklistItem, PanelContext, Series, Width, offer_for, panel
from hermesbridge.lib import program
from hermesbridge.models import AuditRecord, Client, bridge_settings
from hermesbridge.web import extra_ports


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


@panel(-1, "dashboard/needs.html", Width.FULL)
def needs_you() -> PanelContext:
    # Each client, and each task in flight, can have only a few waiting, so all are listed.
    approvals, groups = list(queue.waiting()), needs.gather()
    others = [need for group in groups for need in group.needs]
    return {
        "approvals": approvals,
        "groups": groups,
        "count": len(approvals) + len(others),
        "has_more": any(group.has_more for group in groups),
        "keys": [need.key for need in others if need.key],
    }


@needs.source(Urgency.BROKEN)
def closed_ports() -> Iterator[Need]:
    for port, why in list(extra_ports.unbound.items()):
        yield Need(
            "Port",
            f"{port.name} cannot listen at {port.address()}",
            reverse(port.settings_page),
            f"{why}. End what holds the port, or choose another. The bridge keeps trying.",
        )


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
    return AuditRecord.objects.calls().filter(at__gte=start, at__lt=end).count()


CALLS_CHART = Series("calls", _calls_between)


@panel(60, "dashboard/calls.html")
def calls() -> PanelContext:
    return {"records": AuditRecord.objects.calls()[:ROWS]}


@panel(61, "dashboard/refusals.html")
def refusals() -> PanelContext:
    records = AuditRecord.objects.refused()[:ROWS]
    return {"rows": [(record, offer_for(record)) for record in records]}


@panel(70, "dashboard/clients.html", Width.FULL)
def clients() -> PanelContext:
    newest = Subquery(AuditRecord.objects.filter(client=OuterRef("name")).values("pk")[:1])
    active = list(Client.objects.filter(revoked=False).annotate(last_call=newest))
    records = AuditRecord.objects.in_bulk([client.last_call for client in active if client.last_call])
    return {"rows": [(client, records.get(client.last_call)) for client in active]}
