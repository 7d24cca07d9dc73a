"""The workbench's part of the dashboard."""

from urllib.parse import urlencode

from django.urls import reverse

from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import ROWS, ChecklistItem, Context, Offer, panel
from hermesbridge.models import AuditRecord
from tools.commands import records
from tools.models import Change, Root


@registry.checklist.add
def approve_a_folder() -> ChecklistItem:
    return ChecklistItem(
        10,
        "Approve a folder",
        done=Root.objects.exists(),
        advice="Clients can read only the folders that you approve, which are called roots.",
        command="root add PATH",
        url=reverse("admin:tools_root_add"),
        link="Or approve one here",
    )


@panel(31, "tools/panels/commands.html")
def commands() -> Context:
    return {"processes": records.running()[::-1]}


@panel(40, "tools/panels/changes.html")
def changes() -> Context:
    return {"changes": Change.objects.only("at", "client_name", "summary", "undone_at", "kept_bytes")[:ROWS]}


@registry.offers.add
def offer_a_rule(record: AuditRecord) -> Offer | None:
    """The offer only fills in the form. A command that the record had to cut is not the one that was refused."""
    if record.outcome != "command_not_allowed" or record.subject.endswith("…"):
        return None
    return Offer("Make it a rule", f"{reverse('admin:tools_rule_add')}?{urlencode({'command': record.subject})}")
