"""The direct chats with Hermes in which the owner answers requests."""

from django.db import models
from django.utils import timezone

from hermesbridge.storage.config_cache import Watched


class PairedChat(Watched):
    profile = models.CharField(max_length=64, help_text="The Hermes profile whose bot is in the chat.")
    platform = models.CharField(max_length=20)
    chat_id = models.CharField("chat", max_length=100)
    user_id = models.CharField("account", max_length=100, help_text="Only this account can answer.")
    name = models.CharField(max_length=100, blank=True, help_text="What the account called itself when it paired.")
    created_at = models.DateTimeField("paired", default=timezone.now)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["profile", "platform", "chat_id"], name="chat_paired_once")]

    def __str__(self) -> str:
        return f"{self.platform} {self.user_id} (profile {self.profile})"


class ChatPairing(Watched):
    """A code that pairs the first direct chat in which it is sent."""

    is_configuration = False

    code_hash = models.CharField(max_length=64)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"pairing until {self.expires_at}"


class ChatMessage(models.Model):
    """A request as one chat is shown it, or a notice that is yet to be sent."""

    chat = models.ForeignKey(PairedChat, models.CASCADE, related_name="messages")
    approval_id = models.CharField(max_length=40, blank=True, db_index=True)
    fingerprint = models.CharField(max_length=64, blank=True, help_text="Of the request as it was when it was shown.")
    code = models.CharField(max_length=16, blank=True, db_index=True)
    parts = models.JSONField(default=list, help_text="A notice's text. That of a request is never stored here.")
    is_sent = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"message {self.pk}"
