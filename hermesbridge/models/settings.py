"""The bridge's own settings, and the base of each app's."""

from typing import Any, Self

from django.core.exceptions import ValidationError
from django.db import models

from hermesbridge.fields import LinesField, SecretField, between, validate_host_names, validate_loopback_url
from hermesbridge.lib import network
from hermesbridge.models.oauth import OAuthGrant
from hermesbridge.storage import config_cache
from hermesbridge.storage.config_cache import Watched


class SettingsModel(Watched):
    """One app's settings, in one row. Each field is a key of `config set`, so field names are unique across apps."""

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return str(self._meta.verbose_name).capitalize()

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.pk = 1
        super().save(*args, **kwargs)

    @classmethod
    def load(cls) -> Self:
        # There is at most one row, and `first` would spend time on sorting it.
        return next(iter(cls._default_manager.all()), None) or cls()


class BridgeSettings(SettingsModel):
    read_only = models.BooleanField(
        "kill switch",
        default=True,
        help_text="Hides and refuses patches, undo, commands, downloads and workers, and ends running commands, "
        "tasks and workers. A new task can only read. Its key is read_only.",
    )
    paused = models.BooleanField(
        default=False, help_text="Refuses every client's call and sends no task to Hermes, until you turn it off."
    )
    port = models.PositiveIntegerField(
        default=18789,
        validators=between(0, 65535),
        help_text="Where the server listens on this machine, from its next start. 0 picks a free port.",
    )
    tunnel_host = models.CharField(
        max_length=253,
        blank=True,
        validators=[validate_host_names],
        help_text="The one public host name that may reach MCP, A2A and the health check, such as "
        "bridge.example.com. Only clients marked as remote get in that way. Empty means no tunnel.",
    )
    retention_days = models.PositiveIntegerField(
        default=30, validators=between(1, 3650), help_text="How long finished tasks, changes and audit records stay."
    )
    hermes_api_url = models.CharField(
        "Hermes API address",
        max_length=200,
        blank=True,
        validators=[validate_loopback_url],
        help_text="The address of Hermes's gateway API, on this machine. Empty means read from Hermes's own files.",
    )
    hermes_api_key = SecretField(
        "Hermes API key",
        max_length=500,
        blank=True,
        help_text="Hermes's API_SERVER_KEY. Empty means read from Hermes's own files.",
    )
    hermes_bin = models.CharField(
        "Hermes program",
        max_length=1000,
        blank=True,
        help_text="The path of the hermes command. Empty means found on PATH or where Hermes installs itself.",
    )
    notify_desktop = models.BooleanField(
        "notify on the desktop",
        default=True,
        help_text="Shows a desktop notification when something waits for your approval, or a change is flagged.",
    )
    notify_command = models.CharField(
        "notification command",
        max_length=1000,
        blank=True,
        help_text="A command that is run at those times too, with no shell. It gets one JSON object on its input, with "
        "event, id, client, summary and url.",
    )
    oauth_enabled = models.BooleanField(
        "OAuth",
        default=False,
        help_text="Lets a client sign in to MCP with OAuth, through the tunnel too. You approve each sign-in. "
        "Turning it off ends them all.",
    )
    oauth_metadata_hosts = LinesField(
        "OAuth metadata hosts",
        blank=True,
        default="chatgpt.com\nclaude.ai\nvscode.dev\nnousresearch.github.io",
        validators=[validate_host_names],
        help_text="The hosts from which the bridge fetches an app's description while pairing is open, one a line. "
        "Empty means that it fetches nothing, and apps register themselves.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "bridge settings"

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Turning OAuth off ends its grants, so that turning it on again lets no forgotten app back in."""
        super().save(*args, **kwargs)
        if not self.oauth_enabled:
            for grant in OAuthGrant.objects.select_related("app", "client"):
                grant.end("OAuth was turned off.")

    def clean(self) -> None:
        self.tunnel_host = self.tunnel_host.lower()
        if network.is_loopback(self.tunnel_host):
            raise ValidationError({"tunnel_host": "Give the tunnel's public name, or leave this empty."})


bridge_settings = config_cache.cached(BridgeSettings.load)
