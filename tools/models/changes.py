import os

from django.db import models
from django.utils import timezone

from hermesbridge.models import Client

DATA_LOST = "Its undo data was lost, since the store was damaged or missing."


class Cause(models.TextChoices):
    PATCH = "patch"
    COMMAND = "command"
    TASK = "task"
    WORKER = "worker"
    UNDO = "undo"
    UNKNOWN = "unknown"


class Change(models.Model):
    """What one patch, command, task or undo wrote.

    Writing this row is what makes a patch or an undo count: see `tools.changes.journal`. One with `parts` has no steps
    of its own, and stands for those changes. One of unknown cause holds what else was overwritten while a command ran.
    """

    at = models.DateTimeField("time", default=timezone.now, db_index=True, help_text="When it was recorded.")
    client = models.ForeignKey(Client, models.SET_NULL, null=True, related_name="+")
    client_name = models.CharField("client", max_length=64, db_index=True, help_text="Who caused it.")
    cause = models.CharField(max_length=10, choices=Cause, default=Cause.PATCH, db_index=True)
    cause_id = models.CharField(max_length=64, blank=True, help_text="The id of its process or task.")
    task_id = models.CharField(
        "task", max_length=40, blank=True, db_index=True, help_text="The task that it is part of."
    )
    parts = models.JSONField(default=list, help_text="For all that a task changed, the ids of its changes.")
    label = models.CharField(max_length=300, blank=True, help_text="Its command line, or its task's title.")
    project = models.CharField(max_length=1000, blank=True, help_text="The repository or root that holds its files.")
    summary = models.CharField("files", max_length=300, help_text="The files that it changed.")
    witnessed = models.BooleanField(
        default=True, help_text="Whether it is known who wrote its files. If not, some may be your own work."
    )
    overlapped = models.BooleanField(
        default=False, help_text="With no witness: whether something else ran there at the same time."
    )
    ran_long = models.BooleanField(default=False, help_text="With no witness: whether it ran for over a minute.")
    note = models.TextField("not covered", blank=True, help_text="What undo cannot bring back.")
    flag = models.TextField("take care", blank=True, help_text="Why the owner should look at it.")
    undone_at = models.DateTimeField("undone", null=True, help_text="When it was undone, if it was.")
    undid = models.JSONField(default=list, help_text="For an undo, the ids of the changes that it took back.")
    undone_paths = models.JSONField(default=list, help_text="If only some of its paths are undone, those.")
    took_back = models.JSONField(
        default=dict, help_text="For an undo, each path with the changes that it took it from."
    )
    fingerprint = models.CharField(max_length=64, db_index=True)
    token = models.CharField(max_length=32, unique=True, help_text="Names its journal or checkpoint, and its data.")
    kept_bytes = models.PositiveBigIntegerField(
        null=True, db_index=True, help_text="The size of its undo data: 0 if it has none, and empty once dropped."
    )
    holds_history = models.BooleanField(default=False, help_text="Whether it can bring back deleted git objects.")
    roots = models.JSONField(default=list, help_text="The folders that must exist for it to be undone.")
    git_folders = models.JSONField(default=list, help_text="Those of them that hold a root's history, outside it.")
    files = models.JSONField(help_text="What its client was told.")
    more_files = models.PositiveIntegerField(default=0, help_text="How many files that list leaves out.")
    steps = models.JSONField(help_text="Each path with its state before and after.")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Change {self.pk}"

    @property
    def can_be_undone(self) -> bool:
        return self.undone_at is None and bool(self.kept_bytes)

    @property
    def undo_verb(self) -> str:
        """Say what taking it back is called: the undo of an undo is a redo, and that of a redo an undo again."""
        is_redo, undid = False, self.undid
        while undid:
            is_redo = not is_redo
            undid = Change.objects.filter(pk=undid[0]).values_list("undid", flat=True).first()
        return "Redo" if is_redo else "Undo"

    @property
    def state(self) -> str:
        if self.undone_at:
            return "undone"
        if self.kept_bytes is None and self.note.startswith(DATA_LOST):
            return "undo data lost"
        if self.kept_bytes is None:
            return "too old to undo"
        if self.kept_bytes == 0:
            return "not covered"
        if self.undone_paths:
            return "partly undone"
        return "applied"

    @property
    def may_hold_others_work(self) -> bool:
        """Tell whether it had no witness, and ran beside other work or for long. Only the owner may then undo it."""
        return not self.witnessed and (self.overlapped or self.ran_long)

    @property
    def state_and_marks(self) -> str:
        words = [self.state]
        if not self.witnessed:
            words.append("overlapped" if self.overlapped else "unwitnessed")
        if self.flag:
            words.append("flagged")
        return ", ".join(words)

    @property
    def project_name(self) -> str:
        return os.path.basename(self.project)

    @property
    def main_project(self) -> str:
        """Give the first of its projects, from which a client is told its paths."""
        return self.project.partition(", " + os.sep)[0]

    @property
    def origin(self) -> str:
        """Say what caused it, in a few words."""
        if self.cause in (Cause.PATCH, Cause.UNDO):
            return f"{self.cause} {self.label}".strip()
        return f"{self.cause}: {self.label or self.cause_id}"


class Checkpoint(models.Model):
    """A command or task that is running, and whose changes are being collected. It becomes a `Change` at the end."""

    token = models.CharField(max_length=32, unique=True)
    at = models.DateTimeField(default=timezone.now)
    client = models.ForeignKey(Client, models.SET_NULL, null=True, related_name="+")
    client_name = models.CharField(max_length=64)
    cause = models.CharField(max_length=10, choices=Cause)
    cause_id = models.CharField(max_length=64)
    task_id = models.CharField(max_length=40, blank=True)
    label = models.CharField(max_length=300)
    roots = models.JSONField(help_text="The folders that it covers.")
    git_folders = models.JSONField(default=list, help_text="Those of them that hold a root's history, outside it.")
    project = models.TextField(blank=True, help_text="The repository or root in which it works.")
    witnessed = models.BooleanField(default=False, help_text="Whether its writes are witnessed.")
    note = models.TextField(blank=True, help_text="Which folders it does not cover, and why.")
    last_change = models.PositiveBigIntegerField(help_text="The id of the newest change at its start.")
    overlapped = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Checkpoint of {self.cause} {self.cause_id}"
