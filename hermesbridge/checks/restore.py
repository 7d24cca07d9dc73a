"""What a recent restore withdrew."""

from collections.abc import Iterator
from datetime import timedelta

from django.utils import timezone

from hermesbridge.auth import restoring
from hermesbridge.checks import doctor
from hermesbridge.lib.text import clip
from hermesbridge.models import AuditRecord

RECENT = timedelta(days=1)


@doctor.check("restore")
def withdrawn() -> Iterator[doctor.Finding]:
    records = AuditRecord.objects.filter(tool=restoring.EVENT, at__gt=timezone.now() - RECENT).order_by("pk")
    if losses := " ".join(records.values_list("subject", flat=True)[:100]):
        yield doctor.warn(
            f"The data folder was restored, less what is not known to stand still. {clip(losses, 4000)}",
            "Grant again what you still want. The audit trail has the whole list, under the tool restore.",
        )
