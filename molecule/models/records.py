"""The chats, the messages that were acknowledged, and the outbox of their replies."""

from django.db import models
from django.utils import timezone

from a2a.models import Conversation, Task
from molecule.wire import MAX_ID_CHARACTERS, MAX_URL_CHARACTERS


class Chat(models.Model):
    name = models.CharField("chat id", max_length=MAX_ID_CHARACTERS, unique=True, help_text="The sender's chat_id.")
    callback_url = models.CharField(
        "last callback",
        max_length=MAX_URL_CHARACTERS,
        blank=True,
        help_text="Where replies go when a message names no place. Empty means the default callback.",
    )
    last_sender = models.CharField(max_length=MAX_ID_CHARACTERS, help_text="The peer_id of its latest message.")
    conversation = models.ForeignKey(
        Conversation, models.SET_NULL, null=True, related_name="+", help_text="The one that its latest message joined."
    )
    message_count = models.PositiveIntegerField("messages", default=0, help_text="How many it has sent in all.")
    last_message_at = models.DateTimeField(
        "last message", default=timezone.now, db_index=True, help_text="When its latest message came."
    )

    class Meta:
        ordering = ["-last_message_at"]

    def __str__(self) -> str:
        return self.name


class Message(models.Model):
    """What is needed to answer a message, and to know it again. Its text is the task's prompt, and is erased."""

    chat = models.ForeignKey(Chat, models.CASCADE, related_name="messages")
    name = models.CharField("message id", max_length=MAX_ID_CHARACTERS, blank=True, db_index=True)
    thread = models.CharField(max_length=MAX_ID_CHARACTERS, blank=True)
    callback_url = models.CharField(
        max_length=MAX_URL_CHARACTERS, blank=True, help_text="Empty means the default callback."
    )
    is_nameless = models.BooleanField(default=False, db_default=False, help_text="It came in the stock runtime's form.")
    task = models.OneToOneField(Task, models.SET_NULL, null=True, related_name="+")
    received_at = models.DateTimeField("received", default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.name or "(no id)"


class Delivery(models.Model):
    """A message's one reply. Within a chat, they go in the order of their ids."""

    class Status(models.TextChoices):
        WAITING = "waiting"
        DELIVERED = "delivered"
        STALE = "stale"
        FAILED = "failed"

    message = models.OneToOneField(
        Message, models.CASCADE, related_name="delivery", help_text="The message_id that it answers."
    )
    status = models.CharField(
        max_length=10,
        choices=Status,
        default=Status.WAITING,
        db_index=True,
        help_text="Stale means that the runtime had stopped waiting for this reply, or had it already. "
        "A failed one is not tried again unless you ask.",
    )
    task_public_id = models.CharField("task id", max_length=40, help_text="The task that gave this reply.")
    task_state = models.CharField(max_length=20, help_text="How the turn had ended when this reply was made.")
    content = models.TextField("reply", blank=True, help_text="What the peer is told.")
    attempts = models.PositiveIntegerField(default=0, help_text="How often sending it has been tried.")
    last_error = models.CharField(max_length=500, blank=True, help_text="Why the latest attempt that failed did so.")
    queued_at = models.DateTimeField(
        "queued", default=timezone.now, help_text="When it joined the outbox. It is tried for a day from then."
    )
    last_attempt_at = models.DateTimeField("last attempt", null=True, help_text="When sending was last tried.")
    next_attempt_at = models.DateTimeField(
        "next attempt", null=True, default=timezone.now, help_text="It also waits for its chat's earlier replies."
    )

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "deliveries"

    def __str__(self) -> str:
        return f"Reply to {self.message}"
