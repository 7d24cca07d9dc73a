from django.db import models
from django.utils import timezone


class Process(models.Model):
    """A command that runs or has run. Its output and input are never stored."""

    started_at = models.DateTimeField("started", default=timezone.now, db_index=True, help_text="When it started.")
    client_name = models.CharField("client", max_length=64, db_index=True, help_text="Who ran it.")
    task_id = models.CharField("task", max_length=40, blank=True, help_text="The task that Hermes ran it for, if any.")
    command = models.CharField(max_length=1000, help_text="The command line, cut at 1,000 characters.")
    workdir = models.CharField("folder", max_length=4096, help_text="Where it ran.")
    sandboxed = models.BooleanField(help_text="Whether the sandbox confined it.")
    ended_at = models.DateTimeField("ended", null=True, db_index=True, help_text="Empty while it runs.")
    exit_code = models.BigIntegerField(null=True, help_text="0 means success. A negative one is the ending signal.")
    ended_by = models.CharField(max_length=20, blank=True, help_text="Why the bridge ended it, if it did.")
    mark = models.CharField(max_length=80, blank=True)
    tag = models.CharField(max_length=32)
    temporary = models.CharField(max_length=4096)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "processes"

    def __str__(self) -> str:
        return f"Process {self.pk}"

    @property
    def state(self) -> str:
        if self.ended_at is None:
            return "stopping" if self.ended_by else "running"
        return f"ended: {self.ended_by}" if self.ended_by else f"exit code {self.exit_code}"
