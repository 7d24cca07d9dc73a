from django.db import models
from django.utils import timezone

from hermesbridge.models import Client


class Change(models.Model):
    """One applied patch. Writing this row is what makes the patch count: see `tools.changes.journal`."""

    at = models.DateTimeField("time", default=timezone.now, db_index=True, help_text="When it was applied.")
    client = models.ForeignKey(Client, models.SET_NULL, null=True, related_name="+")
    client_name = models.CharField("client", max_length=64, db_index=True, help_text="Who sent it.")
    summary = models.CharField("files", max_length=300, help_text="The files that it changed.")
    undone_at = models.DateTimeField("undone", null=True, help_text="When it was undone, if it was.")
    fingerprint = models.CharField(max_length=64, db_index=True)
    token = models.CharField(max_length=32, unique=True, help_text="Names the file that holds its undo data.")
    undo_token = models.CharField(max_length=32, blank=True, db_index=True)
    kept_bytes = models.PositiveBigIntegerField(
        null=True, db_index=True, help_text="The size of its undo data and diff. Empty once they have been dropped."
    )
    files = models.JSONField(help_text="What its client was told.")
    steps = models.JSONField(help_text="Each path with its digest, size and mode before, and its digest after.")
    folders = models.JSONField(help_text="The folders that it created.")
    diff = models.TextField()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Change {self.pk}"

    @property
    def can_be_undone(self) -> bool:
        return self.undone_at is None and self.kept_bytes is not None
