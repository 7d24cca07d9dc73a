"""The ledger's rows."""

import secrets

from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from a2a.ledger.states import FINAL, IN_FLIGHT, WORDS, State
from hermesbridge.models import Client
from hermesbridge.storage import copies


def new_session_id() -> str:
    return f"bridge-{secrets.token_hex(16)}"


def new_task_id() -> str:
    return f"bt-{secrets.token_hex(16)}"


class Conversation(models.Model):
    class Status(models.TextChoices):
        OPEN = "open"
        CLOSED = "closed"

    holder = models.CharField(
        max_length=80, db_index=True, help_text="Whose keys name it: client:ID, owner or molecule."
    )
    client = models.ForeignKey(Client, models.SET_NULL, null=True, blank=True, help_text="The client that began it.")
    key = models.CharField(max_length=256, help_text="Its holder's name for it, free again once it is closed.")
    context_id = models.CharField(max_length=256, help_text="Its id among its holder's conversations.")
    session_id = models.CharField(
        max_length=64, unique=True, default=new_session_id, help_text="What Hermes calls it. No caller chooses this."
    )
    profile = models.CharField(
        max_length=64, default="default", db_index=True, help_text="The Hermes profile that answers."
    )
    project_path = models.CharField(
        "project", max_length=4096, blank=True, help_text="Where its next turn starts, unless that names another."
    )
    backend = models.CharField(max_length=10, blank=True, help_text="Fixed when Hermes first accepts a turn.")
    status = models.CharField(
        max_length=10, choices=Status, default=Status.OPEN, help_text="A closed conversation takes no more turns."
    )
    turn_count = models.PositiveIntegerField("turns", default=0, help_text="How many of its turns are used.")
    created_at = models.DateTimeField("created", default=timezone.now)
    updated_at = models.DateTimeField("updated", default=timezone.now)

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(Lower("status"), name="conversation_status"),  # See `ChoiceFilter`.
            models.Index(fields=["holder", "key"], name="conversation_key"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["holder", "context_id"], name="context_id_unique"),
            models.UniqueConstraint(
                fields=["holder", "key"], condition=models.Q(status="open"), name="open_key_unique"
            ),
        ]

    def __str__(self) -> str:
        return self.key


class Kind(models.TextChoices):
    CHAT = "chat"
    QUICK = "quick"
    EPIC = "epic"
    WORKER = "worker"
    MOLECULE = "molecule"
    A2A = "a2a", "A2A"


class TaskRights(models.TextChoices):
    CONFINED = "confined", "Its sender's"
    READING = "reading", "Its sender's, under the kill switch"
    UNCONFINED = "unconfined", "All of Hermes's own"


class Tasks(models.QuerySet["Task"]):
    def with_hermes(self) -> "Tasks":
        """Select those that Hermes is, or may be, working on for this bridge."""
        may_still_run = models.Q(state=State.OUTCOME_UNKNOWN, held_until__isnull=False)
        return self.filter(models.Q(state__in=IN_FLIGHT) | may_still_run).exclude(error_code=copies.CODE)


class Task(models.Model):
    """One turn asked of Hermes."""

    public_id = models.CharField(
        "id", max_length=40, unique=True, default=new_task_id, help_text="What clients call it."
    )
    conversation = models.ForeignKey(
        Conversation, models.CASCADE, related_name="tasks", help_text="It runs one turn at a time."
    )
    holder = models.CharField(max_length=80, db_index=True, help_text="The same as its conversation's.")
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.CHAT, help_text="How it was asked for.")
    state = models.CharField(
        max_length=20,
        choices=[(s.value, s.value) for s in State],
        default=State.QUEUED.value,
        db_index=True,
        help_text="A task whose outcome is unknown may have run, and is never sent again.",
    )
    rights = models.CharField(
        max_length=10, choices=TaskRights, blank=True, help_text="Those that it was sent with, or is to be."
    )
    oauth_grant_id = models.BigIntegerField(null=True, blank=True, help_text="The sign-in by which it was asked for.")
    title = models.CharField(max_length=200, blank=True, help_text="What its caller calls it.")
    waiting_for = models.CharField(max_length=500, blank=True, help_text="What holds it up while it is queued.")

    project_path = models.CharField("project", max_length=4096, blank=True, help_text="Where Hermes is to start.")
    project_entered = models.BooleanField(
        null=True, blank=True, help_text="Whether the plugin started Hermes's tools there, once that is known."
    )
    attachments = models.JSONField(default=list, blank=True, help_text="The `name` and `size` of each attached file.")
    prompt = models.TextField(blank=True, help_text="Kept only while the task waits to be sent.")
    instructions = models.TextField(blank=True, help_text="For Hermes's system prompt. Erased with the prompt.")
    repeatable_send = models.JSONField(
        null=True, blank=True, help_text="The request, until Hermes accepts it, if Hermes would know a repeat of it."
    )
    sender_platform = models.CharField(max_length=64, blank=True, help_text="With the id, whose memory Hermes uses.")
    sender_id = models.CharField(max_length=256, blank=True)
    prompt_hash = models.CharField(max_length=64, help_text="Identifies the turn in Hermes's transcript.")
    fingerprint = models.CharField(max_length=64, db_index=True, help_text="Identifies a repeat of the request.")
    idempotency_key = models.CharField(max_length=256, blank=True, help_text="A repeat with this key replays it.")

    patient = models.BooleanField(default=False, help_text="Waits ten minutes for a Hermes that is down.")
    attempts = models.PositiveIntegerField(default=0, help_text="How often Hermes certainly did not take it.")
    attempts_while_down = models.PositiveIntegerField(default=0, help_text="How many of those found no Hermes.")
    first_refused_at = models.DateTimeField(null=True, blank=True)
    next_attempt_at = models.DateTimeField(null=True, blank=True, help_text="When it is offered to Hermes again.")
    backend = models.CharField(max_length=10, blank=True, help_text="How it was, or must be, sent.")
    transcript_mark = models.BigIntegerField(
        null=True, blank=True, help_text="Where Hermes's transcript ended before it was sent."
    )
    hermes_id = models.CharField(
        "Hermes's id", max_length=256, blank=True, db_index=True, help_text="Known once Hermes has taken it."
    )
    approval = models.JSONField(null=True, blank=True, help_text="What the owner is being asked about for it.")
    refused_approvals = models.JSONField(
        default=list, blank=True, help_text="The latest commands that were denied, or whose request lapsed."
    )
    held_until = models.DateTimeField(
        "holds its conversation until",
        null=True,
        blank=True,
        help_text="Hermes may still be at it, so later turns wait. The time moves on while the transcript grows.",
    )
    cancel_requested = models.BooleanField(default=False, help_text="Someone asked for it to stop.")
    computation_stopped = models.BooleanField(default=False, help_text="It is certain that nothing runs for it.")

    steps = models.JSONField(default=list, blank=True, help_text="The latest tools that Hermes used, oldest first.")
    corrections = models.JSONField(default=list, blank=True, help_text="What became of each attempt to steer it.")
    checkpoint = models.CharField(max_length=64, blank=True, help_text="Open for as long as Hermes may be writing.")
    change_id = models.BigIntegerField(null=True, blank=True, help_text="The change that stands for all that it did.")
    files = models.JSONField(default=list, blank=True, help_text="The first files of that change.")
    files_note = models.TextField(blank=True, help_text="What the list of files leaves out, and why.")

    result = models.TextField(blank=True)
    result_source = models.CharField(max_length=30, blank=True, help_text="Where a recovered result was found.")
    error_code = models.CharField(max_length=64, blank=True)
    error_message = models.TextField(blank=True)
    usage = models.JSONField(null=True, blank=True, help_text="Tokens and cost, where Hermes tells.")

    created_at = models.DateTimeField("created", default=timezone.now)
    updated_at = models.DateTimeField("updated", default=timezone.now, db_index=True)

    objects = Tasks.as_manager()

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(Lower("kind"), name="task_kind"),  # See `ChoiceFilter`.
            models.Index(fields=["holder", "state"], name="task_of_holder_by_state"),
            # With the state, so that A2A's total is counted without reading a row.
            models.Index(fields=["holder", "kind", "updated_at", "state"], name="task_of_holder_by_kind"),
            models.Index(fields=["checkpoint"], condition=~models.Q(checkpoint=""), name="task_open_checkpoint"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["holder", "idempotency_key"],
                condition=~models.Q(idempotency_key=""),
                name="idempotency_key_unique",
            )
        ]

    def __str__(self) -> str:
        return self.public_id

    @property
    def state_in_words(self) -> str:
        if self.cancel_requested and self.state not in FINAL:
            return "Stopping"
        if self.approval:
            return "Waiting for approval"
        return WORDS[State(self.state)]

    @property
    def tone(self) -> str:
        """Name the colour of its state in the admin."""
        if self.state == State.COMPLETED:
            return "good"
        if self.state in (State.FAILED, State.REJECTED, State.OUTCOME_UNKNOWN):
            return "bad"
        if self.state == State.CANCELED:
            return "idle"
        return "held"


class TaskEvent(models.Model):
    """A line of a task's timeline. It never holds the prompt."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="events")
    at = models.DateTimeField("time", default=timezone.now)
    name = models.CharField("event", max_length=40)
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name
