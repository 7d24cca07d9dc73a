"""Looking at the queue, and answering. It works from any process, since an answer travels through the database."""

from django.db.models import QuerySet
from django.utils import timezone

from hermesbridge.models.approvals import Approval

State = Approval.State


def waiting() -> QuerySet[Approval]:
    """Select what waits for an answer, the oldest first."""
    return Approval.objects.filter(state=State.WAITING, lapses_at__gt=timezone.now()).order_by("id")


def count() -> int:
    return waiting().count()
