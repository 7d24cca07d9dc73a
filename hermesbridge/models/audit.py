"""The audit trail's records."""

from django.db import models
from django.utils import timezone


class AuditRecords(models.QuerySet["AuditRecord"]):
    def calls(self) -> "AuditRecords":
        return self.exclude(client=AuditRecord.OWNER)

    def refused(self) -> "AuditRecords":
        """Select what was refused or failed. The first condition is that of an index."""
        return self.exclude(outcome=AuditRecord.OK).exclude(outcome=AuditRecord.WAITING)


class AuditRecord(models.Model):
    """The record of one call. It never holds a prompt, file content, typed input or secret."""

    OK = "ok"
    PARTLY_REFUSED = "partly_refused"
    WAITING = "waiting"
    """The call was answered while its request waited for the owner. The record changes when that request ends."""
    OWNER = "(owner)"
    """The `client` of the owner's own changes."""

    at = models.DateTimeField("time", default=timezone.now, db_index=True, help_text="When the call ended.")
    client = models.CharField(max_length=64, db_index=True, help_text="Who called.")
    tool = models.CharField(max_length=64, db_index=True, help_text="The tool or route.")
    subject = models.CharField(max_length=1000, blank=True, help_text="What it was called on.")
    outcome = models.CharField(max_length=64, db_index=True, help_text="ok, or the error code.")
    detail = models.CharField(max_length=1000, blank=True, db_default="", help_text="Why it ended as it did.")
    links = models.JSONField(null=True, blank=True, help_text="The ids of its task, change, process or approval.")
    duration_ms = models.PositiveIntegerField("milliseconds", help_text="How long the call took.")

    objects = AuditRecords.as_manager()

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["id"], condition=~models.Q(outcome="ok"), name="audit_refusals")]

    def __str__(self) -> str:
        return f"{self.tool} by {self.client}"

    @property
    def tone(self) -> str:
        """The colour of its badge."""
        return {self.OK: "good", self.WAITING: "held", self.PARTLY_REFUSED: "held"}.get(self.outcome, "bad")
