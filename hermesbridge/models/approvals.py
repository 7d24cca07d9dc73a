"""The queue of approvals."""

import secrets

from django.db import models
from django.urls import reverse
from django.utils import timezone


def new_approval_id() -> str:
    return f"ap-{secrets.token_hex(8)}"


class Approval(models.Model):
    """Something that may run only if it is allowed in time."""

    WORKBENCH = "workbench"
    PATCH = "patch"
    """A client would change a file that other programs run unasked."""
    HERMES = "hermes"
    """Hermes itself asks, about a dangerous command."""
    TOOL = "tool"
    """A confined task calls one of Hermes's own tools."""
    EPIC = "epic"
    UNDO = "undo"
    """An unconfined task would work in a root of which undo cannot keep everything."""
    HOST = "host"
    """A sandboxed command connects to a host or a port that is not listed."""
    REMOTE = "remote"
    """A sandboxed command fetches or pushes with the owner's credentials."""

    class State(models.TextChoices):
        WAITING = "waiting"
        ANSWERING = "answering", "Being passed on"
        APPROVED = "approved"
        DENIED = "denied"
        LAPSED = "lapsed"
        WITHDRAWN = "withdrawn"
        UNCONFIRMED = "unconfirmed"

    class Choice(models.TextChoices):
        ONCE = "approve", "Approve once"
        ALWAYS = "always", "Always allow"
        DENY = "deny", "Deny"

    public_id = models.CharField("id", max_length=40, unique=True, default=new_approval_id)
    source = models.CharField(max_length=20, help_text="What would run it: the workbench, or Hermes.")
    client = models.CharField(max_length=80, db_index=True, help_text="Whose command or task it is.")
    command = models.TextField(blank=True)
    diff = models.TextField(blank=True, default="", db_default="", help_text="What a waiting patch would change.")
    folder = models.CharField(max_length=4096, blank=True, help_text="Where it would run, if that is known.")
    reason = models.CharField("why you are asked", max_length=1000, blank=True)
    rights = models.JSONField(default=list, help_text="What it could do, in sentences.")
    rule = models.CharField(max_length=5000, blank=True, help_text="What Always would allow, if it is on offer.")
    links = models.JSONField(default=dict, help_text="The ids of its task or process, by their names in a reply.")
    task = models.CharField(
        max_length=300, blank=True, default="", db_default="", help_text="The task that it is for, if any."
    )
    project = models.CharField(max_length=4096, blank=True, default="", db_default="", help_text="That task's project.")
    likeness = models.CharField(
        max_length=64,
        blank=True,
        default="",
        db_default="",
        db_index=True,
        help_text="The same for requests of one client with the same rights in the same project.",
    )
    stands_until = models.DateTimeField(null=True, help_text="Until when its yes also answers requests like it.")
    outlives_server = models.BooleanField(default=False, help_text="It goes on waiting while the bridge restarts.")

    asked_at = models.DateTimeField("asked", default=timezone.now, db_index=True)
    approve_by = models.DateTimeField(null=True, help_text="Until when a yes is safe. Empty if it never is.")
    lapses_at = models.DateTimeField("lapses")

    state = models.CharField(max_length=12, choices=State, default=State.WAITING, db_index=True)
    choice = models.CharField("answer", max_length=10, choices=Choice, blank=True)
    answered_by = models.CharField(max_length=120, blank=True)
    note = models.CharField(max_length=1000, blank=True, help_text="What else there is to say of how it ended.")
    ended_at = models.DateTimeField("ended", null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.public_id

    def get_absolute_url(self) -> str:
        return reverse("admin:hermesbridge_approval_change", args=[self.pk])

    @property
    def asker(self) -> str:
        is_hermes = self.source == self.HERMES or (self.task and self.source not in (self.EPIC, self.UNDO))
        return f"Hermes, working for {self.client}," if is_hermes else self.client

    @property
    def verb(self) -> str:
        return {self.PATCH: "make", self.HOST: "reach", self.REMOTE: "use"}.get(self.source, "run")

    @property
    def is_open(self) -> bool:
        return self.state in (self.State.WAITING, self.State.ANSWERING)

    @property
    def current_state(self) -> str:
        """A request that is overdue has lapsed, whether or not a server has been there to note it."""
        overdue = self.state == self.State.WAITING and self.lapses_at <= timezone.now()
        return self.State.LAPSED if overdue else self.state

    @property
    def can_approve(self) -> bool:
        return self.state == self.State.WAITING and self.approve_by is not None and timezone.now() < self.approve_by
