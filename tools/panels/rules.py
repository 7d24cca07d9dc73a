"""The offer to make a rule of a refused command."""

from urllib.parse import urlencode

from django.urls import reverse

from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import Offer
from hermesbridge.models import AuditRecord


@registry.offers.add
def offer_a_rule(record: AuditRecord) -> Offer | None:
    """The offer only fills in the form. A command that the record had to cut is not the one that was refused."""
    if record.outcome != "command_not_allowed" or record.subject.endswith("…"):
        return None
    return Offer("Make it a rule", f"{reverse('admin:tools_rule_add')}?{urlencode({'command': record.subject})}")
