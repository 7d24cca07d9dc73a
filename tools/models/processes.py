from django.db import models
from django.utils import timezone

_ENDINGS = {
    "owner": "Stopped by you",
    "kill": "Stopped by its client",
    "task": "Stopped when its task ended",
    "timeout": "Ran out of time",
    "forbidden": "Stopped: no longer allowed",
    "exposed": "Stopped, since a new secret could not be hidden from it",
    "shutdown": "Stopped with the bridge",
    "crash": "Stopped after a crash of the bridge",
    "restore": "Lost when a backup was restored",
    "error": "Stopped by a fault in the bridge",
    "not started": "Could not start",
    "memory": "Took too much memory",
    "processes": "Started too many processes",
    "size": "Wrote too much",
    "disk": "Stopped before the disk was full",
}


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
    urls = models.JSONField("links", default=list, db_default=[], help_text="Where the ports that it listens on open.")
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

    @property
    def state_in_words(self) -> str:
        if self.ended_at is None:
            return self.state.capitalize()
        if self.ended_by:
            return _ENDINGS.get(self.ended_by, f"Stopped: {self.ended_by}")
        return "Succeeded" if self.exit_code == 0 else f"Failed with exit code {self.exit_code}"

    @property
    def tone(self) -> str:
        """Name the colour of its state in the admin."""
        if self.ended_at is None:
            return "held"
        if self.ended_by in ("owner", "kill", "task", "shutdown"):
            return "idle"
        return "good" if self.exit_code == 0 and not self.ended_by else "bad"
