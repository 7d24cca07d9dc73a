from collections.abc import Collection
from enum import StrEnum
from typing import Any, Self

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from hermesbridge.fields import SecretField, between, validate_host_names, validate_loopback_url
from hermesbridge.lib import network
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
        return cls._default_manager.first() or cls()


class BridgeSettings(SettingsModel):
    read_only = models.BooleanField(
        "read-only (the kill switch)",
        default=True,
        help_text="Hides and refuses patches, undo, commands, downloads and workers, and ends running commands and "
        "workers. It does not limit what Hermes itself does with a delegated task.",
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

    class Meta:
        verbose_name = verbose_name_plural = "bridge settings"

    def clean(self) -> None:
        self.tunnel_host = self.tunnel_host.lower()
        if network.is_loopback(self.tunnel_host):
            raise ValidationError({"tunnel_host": "Give the tunnel's public name, or leave this empty."})


bridge_settings = config_cache.cached(BridgeSettings.load)


class Group(StrEnum):
    """A set of tools or routes that a client may be given. Each is a checkbox of the same name on `Client`."""

    WORKBENCH = "workbench"
    WORKERS = "workers"
    DELEGATE = "delegate"
    IDENTITY = "identity"


class Client(Watched):
    """A program with a token."""

    unwatched_fields = ("last_seen",)

    name = models.CharField(
        max_length=64,
        validators=[
            RegexValidator(
                r"\A[A-Za-z0-9][A-Za-z0-9_.-]*\Z",
                "Use letters, digits, dots, hyphens and underscores, starting with a letter or digit.",
            )
        ],
        help_text="What you call this program, such as codex. It cannot be changed later.",
    )
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    workbench = models.BooleanField(
        default=True, help_text="Read and search its roots; and patch, run commands and download where you allow that."
    )
    workers = models.BooleanField(
        default=False,
        help_text="Start background Hermes workers. This amounts to your shell: roots and rules do not bound a worker.",
    )
    delegate = models.BooleanField(
        default=False,
        help_text="Give Hermes tasks. This amounts to your shell: roots and rules do not bound what Hermes does.",
    )
    identity = models.BooleanField(default=False, help_text="See and change which account is which person.")
    read_only = models.BooleanField(
        "read-only", default=False, help_text="Never patch, run commands, download or start workers."
    )
    remote = models.BooleanField(default=False, help_text="Accept this client through the tunnel too.")
    soft_errors = models.BooleanField(
        default=False,
        help_text="Report failures as ordinary results. For Hermes, which blocks a server after three errors in a row.",
    )
    revoked = models.BooleanField(default=False, editable=False, help_text="A revoked client's token opens nothing.")
    created_at = models.DateTimeField("created", default=timezone.now, editable=False)
    last_seen = models.DateTimeField(null=True, editable=False, help_text="When its token was last accepted.")

    class Meta:
        ordering = ["name"]
        constraints = [
            # The name is a file name too, and some file systems ignore case.
            models.UniqueConstraint(
                Lower("name"), name="client_name_unique", violation_error_message="A client has this name already."
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def groups(self) -> list[Group]:
        return [group for group in Group if getattr(self, group)]

    @property
    def has_tools(self) -> bool:
        """Without any it uses only REST, and has no reason to call until it needs something."""
        return any(group is not Group.IDENTITY for group in self.groups)

    def set_groups(self, groups: Collection[Group]) -> None:
        for group in Group:
            setattr(self, group, group in groups)


class AuditRecord(models.Model):
    """One call. It never holds a prompt, file content, typed input or secret."""

    OK = "ok"

    at = models.DateTimeField("time", default=timezone.now, db_index=True, help_text="When the call ended.")
    client = models.CharField(max_length=64, db_index=True, help_text="Who called.")
    tool = models.CharField(max_length=64, db_index=True, help_text="The tool or route.")
    subject = models.CharField(max_length=1000, blank=True, help_text="What it was called on.")
    outcome = models.CharField(max_length=64, db_index=True, help_text="ok, or the error code.")
    duration_ms = models.PositiveIntegerField("milliseconds", help_text="How long the call took.")

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["id"], condition=~models.Q(outcome="ok"), name="audit_refusals")]

    def __str__(self) -> str:
        return f"{self.tool} by {self.client}"


class SignInLink(models.Model):
    code_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Sign-in link, good until {self.expires_at}"
