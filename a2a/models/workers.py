"""What a background worker has besides its tasks."""

import secrets

from django.db import models
from django.utils import timezone

from a2a.models.ledger import Conversation


def new_worker_id() -> str:
    return f"w-{secrets.token_hex(6)}"


class Worker(models.Model):
    """Each run is a task in its conversation, and the latest gives its state."""

    public_id = models.CharField(
        "id", max_length=20, unique=True, default=new_worker_id, help_text="The worker_id that its client uses."
    )
    conversation = models.OneToOneField(
        Conversation, models.CASCADE, related_name="worker", help_text="Holds its runs, each a task."
    )
    folder = models.CharField(max_length=4096, help_text="Where it runs: its client's default root when it began.")
    first_task = models.TextField(blank=True, help_text="Kept until it is finished, so that it can be revived.")
    session_id = models.CharField(
        max_length=200, blank=True, help_text="The Hermes session that its latest run resumes."
    )
    created_at = models.DateTimeField("created", default=timezone.now, help_text="When it was spawned.")
    finished_at = models.DateTimeField(
        "finished", null=True, blank=True, help_text="When its client collected it. It cannot be revived after that."
    )

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.public_id
