"""The workbench's part of the dashboard: the first folder, flagged files, running commands and the latest changes."""

from urllib.parse import urlencode

from django.urls import reverse

from hermesbridge.connect.setup import AccessLevel
from hermesbridge.dashboard.panel import ROWS, ChecklistItem, PanelContext, RemedyLink, Width, panel
from hermesbridge.lib.secret_shapes import REDACTED
from hermesbridge.models import AuditRecord
from tools.changes import snapshots, timeline
from tools.commands import records
from tools.models import Root
from tools.models.commands import FlaggedFile


def approve_a_folder() -> ChecklistItem:
    return ChecklistItem(
        10,
        "Approve a folder",
        done=Root.objects.exists(),
        advice="Clients reach only the folders that you approve, which are called roots. Choose what they may do:",
        command="setup",
        url=reverse("admin:tools_root_add"),
        link="Or approve one here, and leave the switches as they are",
        choices=[
            (level.capitalize(), level.meaning, reverse("admin:tools_root_set_up", query={"access": level}))
            for level in AccessLevel
        ],
    )


@panel(12, "tools/panels/flagged.html", Width.FULL)
def flagged_files() -> PanelContext:
    files = list(FlaggedFile.objects.filter(dismissed__in=[False]).defer("held")[:ROWS])
    return {"files": files} if files else None


def offer_a_rule(record: AuditRecord) -> RemedyLink | None:
    """Offer a rule for a command that was refused.

    The offer only fills in the form. A command that the record had to cut is not the one that was refused.
    """
    if record.outcome != "command_not_allowed" or record.subject.endswith("…") or REDACTED in record.subject:
        return None
    return RemedyLink("Make it a rule", f"{reverse('admin:tools_rule_add')}?{urlencode({'command': record.subject})}")


@panel(31, "tools/panels/commands.html")
def commands() -> PanelContext:
    return {"processes": records.running()[::-1]}


@panel(40, "tools/panels/changes.html")
def changes() -> PanelContext:
    newest = timeline.of_known_cause(timeline.visible_to(None)).defer("files")[:ROWS]
    return {"changes": newest, "gaps": snapshots.gaps()}
