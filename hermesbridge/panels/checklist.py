"""The first steps, shown until they are done."""

from django.urls import reverse

from hermesbridge.connect.targets import TARGETS
from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import ChecklistItem, Context, Width, panel
from hermesbridge.lib import program
from hermesbridge.models import Client


@panel(0, "dashboard/checklist.html", Width.FULL)
def checklist() -> Context:
    steps = sorted((step() for step in registry.checklist), key=lambda step: step.position)
    return None if all(step.done for step in steps) else {"steps": steps, "program": program.NAME}


@registry.checklist.add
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
