"""Who may come in: clients with their groups of tools, and the owner by a link that works once."""

from collections.abc import Collection
from enum import StrEnum

from django.core.validators import MaxValueValidator, RegexValidator
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from hermesbridge.storage.config_cache import Watched

REMOTE_RATE_LIMIT = 1200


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
        help_text="Start background Hermes workers, which can do what it can.",
    )
    delegate = models.BooleanField(
        default=False,
        help_text="Give Hermes tasks, which can do what it can. Without the workbench, they have only "
        "the roots listed for it.",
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
    ask_in_client = models.BooleanField(
        "ask in the client",
        default=False,
        help_text="Let this client's own prompt answer the approvals of its commands. A client can answer with no "
        "person present, so choose this only for one that you trust to ask you.",
    )
    rate_limit = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MaxValueValidator(1_000_000)],
        help_text=f"The most calls a minute, or 0 for no limit. Empty means {REMOTE_RATE_LIMIT:,} for a remote client, "
        "and no limit for another.",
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
    def calls_a_minute(self) -> int:
        """The rate limit in force, or 0 if there is none."""
        return REMOTE_RATE_LIMIT * self.remote if self.rate_limit is None else self.rate_limit

    @property
    def has_tools(self) -> bool:
        """Whether it has a group with tools.

        Without any it uses only REST, and has no reason to call until it needs something.
        """
        return any(group is not Group.IDENTITY for group in self.groups)

    def set_groups(self, groups: Collection[Group]) -> None:
        for group in Group:
            setattr(self, group, group in groups)


class SignInLink(models.Model):
    code_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Sign-in link, good until {self.expires_at}"
