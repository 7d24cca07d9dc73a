"""The dashboard offers to make a rule of a refused command, and lists flagged files."""

from urllib.parse import urlencode

from django.urls import reverse

from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import ROWS, Context, Offer, Width, panel
from hermesbridge.lib.secret_shapes import REDACTED
from hermesbridge.models import AuditRecord
from tools.models.commands import FlaggedFile


@panel(12, "tools/panels/flagged.html", Width.FULL)
def flagged_files() -> Context:
    files = list(FlaggedFile.objects.filter(dismissed__in=[False]).defer("held")[:ROWS])
    return {"files": files} if files else None


@registry.offers.add
def offer_a_rule(record: AuditRecord) -> Offer | None:
    """Offer a rule for a command that was refused.

    The offer only fills in the form. A command that the record had to cut is not the one that was refused.
    """
    if record.outcome != "command_not_allowed" or record.subject.endswith("…") or REDACTED in record.subject:
        return None
    return Offer("Make it a rule", f"{reverse('admin:tools_rule_add')}?{urlencode({'command': record.subject})}")
