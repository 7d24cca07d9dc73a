"""The audit trail's records."""

from django.db import models
from django.utils import timezone


class AuditRecord(models.Model):
    """The record of one call. It never holds a prompt, file content, typed input or secret."""

    OK = "ok"
    PARTLY_REFUSED = "partly_refused"

    at = models.DateTimeField("time", default=timezone.now, db_index=True, help_text="When the call ended.")
    client = models.CharField(max_length=64, db_index=True, help_text="Who called.")
    tool = models.CharField(max_length=64, db_index=True, help_text="The tool or route.")
    subject = models.CharField(max_length=1000, blank=True, help_text="What it was called on.")
    outcome = models.CharField(max_length=64, db_index=True, help_text="ok, or the error code.")
    detail = models.CharField(max_length=1000, blank=True, db_default="", help_text="Why it ended as it did.")
    links = models.JSONField(null=True, blank=True, help_text="The ids of its task, change, process or approval.")
    duration_ms = models.PositiveIntegerField("milliseconds", help_text="How long the call took.")

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["id"], condition=~models.Q(outcome="ok"), name="audit_refusals")]

    def __str__(self) -> str:
        return f"{self.tool} by {self.client}"
