from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models, transaction
from django.utils import timezone

from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin import resolver
from hermesbridge.lib.text import encodable
from hermesbridge.models import Client, SettingsModel
from hermesbridge.storage.config_cache import Watched

_NO_MOLECULE_OWNER = "Anyone with the Molecule secret can claim a molecule account, so none may belong to an owner."


def validate_peer_name(name: str) -> None:
    if not resolver.is_peer(name):
        raise ValidationError(
            f"Honcho would change this name, and could merge it with another. Use at most {resolver.MAX_PEER} plain "
            f"letters, digits, hyphens and underscores, such as {resolver.suggestion(name)}."
        )


def validate_account_id(text: str) -> None:
    if not text.isprintable() or "\N{REPLACEMENT CHARACTER}" in text:
        raise ValidationError("Give the id as one line, with no control, invisible or damaged characters.")


def lookalike_of(name: str) -> BridgeError | None:
    """Give the refusal of a name that differs only in its letters' case from a peer's."""
    name = encodable(name).strip()
    known = [*Peer.objects.filter(name__iexact=name).values_list("name", flat=True)]
    if not known or name in known:
        return None
    return BridgeError(
        "invalid_value",
        f"There is a peer {known[0]} already, and Honcho would keep the memories of {name} apart from it.",
        f"Use {known[0]}, or a name that differs by more than its case.",
    )


class IdentitySettings(SettingsModel):
    fallback_peer = models.CharField(
        max_length=resolver.MAX_PEER,
        blank=True,
        validators=[validate_peer_name],
        help_text="The peer of the terminal and of kanban workers when nothing else names one. Never used for a "
        "stranger. Empty leaves them as Hermes had them.",
    )
    enforce_context_peer = models.BooleanField(
        "flag cards with no context_peer",
        default=True,
        help_text="Logs and flags a card that does not name its peer. Its worker still runs, as its board's peer or "
        "the fallback.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "identity settings"

    def clean(self) -> None:
        if self.fallback_peer != IdentitySettings.load().fallback_peer and (clash := lookalike_of(self.fallback_peer)):
            raise ValidationError({"fallback_peer": clash.message})


class _Checked(Watched):
    """Checked again inside the transaction that saves it, so that no caller and no race gets round `clean`."""

    class Meta:
        abstract = True

    def save(self, *args: Any, **kwargs: Any) -> None:
        with transaction.atomic():
            self.clean()
            super().save(*args, **kwargs)


class Peer(_Checked):
    """A Honcho identity."""

    name = models.CharField(
        max_length=resolver.MAX_PEER,
        unique=True,
        validators=[validate_peer_name],
        help_text="What Honcho files this person's memories under. It cannot be changed later.",
    )
    is_owner = models.BooleanField(
        "owner",
        default=False,
        help_text="This peer's accounts may list and change identities with /identity, and so reach anyone's memory.",
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if self.is_owner and self.pk and self.accounts.filter(platform=resolver.MOLECULE).exists():
            raise ValidationError(f"{_NO_MOLECULE_OWNER} Move those of {self.name} to another peer first.")


class Account(_Checked):
    """A peer's id on one platform."""

    platform = models.CharField(
        max_length=resolver.MAX_PLATFORM,
        validators=[RegexValidator(r"\A[A-Za-z0-9][A-Za-z0-9_.-]*\Z", "Give a platform's name, such as discord.")],
        help_text="Hermes's name for it, such as discord or telegram; or terminal, bridge or molecule. In any case.",
    )
    user_id = models.CharField(
        "id",
        max_length=resolver.MAX_ID,
        validators=[validate_account_id],
        help_text="The person's id there. For the terminal it is default, and for bridge a client's name.",
    )
    peer = models.ForeignKey(Peer, models.CASCADE, related_name="accounts", help_text="Whose account it is.")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["platform", "user_id"], name="account_unique")]

    def __str__(self) -> str:
        return f"{self.platform} {self.user_id}"

    def clean(self) -> None:
        self.platform, self.user_id = resolver.account_key(self.platform, self.user_id)
        if self.platform == resolver.TERMINAL[0] and self.user_id not in ("", resolver.TERMINAL[1]):
            raise ValidationError("The terminal has one account, whose id is default.")
        if self.platform == resolver.MOLECULE and Peer.objects.filter(pk=self.peer_id, is_owner=True).exists():
            raise ValidationError(f"{_NO_MOLECULE_OWNER} Choose a peer other than {self.peer}.")


class Question(Account):
    """Holds nothing: it gives that page its place in the admin's menu."""

    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = "who would this be?"


class Board(_Checked):
    """Whose memory a kanban board's workers use when a card does not say."""

    slug = models.CharField(
        max_length=64,
        unique=True,
        validators=[
            RegexValidator(r"\A[A-Za-z0-9][A-Za-z0-9_-]*\Z", "Give the slug that `hermes kanban boards list` shows.")
        ],
        help_text="The board's slug in Hermes, such as default.",
    )
    peer = models.ForeignKey(
        Peer,
        models.CASCADE,
        related_name="boards",
        verbose_name="default peer",
        help_text="The peer of a worker whose card has no context_peer.",
    )

    class Meta:
        ordering = ["slug"]
        verbose_name = "board peer"

    def __str__(self) -> str:
        return self.slug

    def clean(self) -> None:
        self.slug = self.slug.lower()


class PeerGrant(Watched):
    """A peer, besides its own, that a client may name as an epic's `context_peer`."""

    client = models.ForeignKey(Client, models.CASCADE, related_name="peer_grants")
    peer = models.ForeignKey(
        Peer, models.CASCADE, help_text="Its epics may name this peer as context_peer, and so use that memory."
    )

    class Meta:
        verbose_name = "other peer for its epics"
        verbose_name_plural = "other peers for its epics"
        constraints = [models.UniqueConstraint(fields=["client", "peer"], name="peer_grant_unique")]

    def __str__(self) -> str:
        return str(self.peer)


class UnmappedAccount(models.Model):
    """An account that wrote to Hermes and has no peer."""

    platform = models.CharField(max_length=resolver.MAX_PLATFORM, help_text="Where it wrote from.")
    user_id = models.CharField("id", max_length=resolver.MAX_ID, help_text="Its id there.")
    name = models.CharField(max_length=200, blank=True, help_text="What it calls itself. Anyone can choose any name.")
    seen_at = models.DateTimeField("last seen", default=timezone.now, db_index=True, help_text="Its latest message.")

    class Meta:
        ordering = ["-seen_at"]
        constraints = [models.UniqueConstraint(fields=["platform", "user_id"], name="unmapped_account_unique")]

    def __str__(self) -> str:
        return f"{self.platform} {self.user_id}"


class FlaggedCard(models.Model):
    """A card whose worker started with no `context_peer`."""

    board = models.CharField(max_length=64, help_text="The board that it is on.")
    card = models.CharField(max_length=64, help_text="Its id in Hermes.")
    peer = models.CharField(max_length=resolver.MAX_PEER, blank=True, help_text="The peer used instead, if any.")
    seen_at = models.DateTimeField("last seen", default=timezone.now, db_index=True, help_text="Its latest worker.")

    class Meta:
        ordering = ["-seen_at"]
        constraints = [models.UniqueConstraint(fields=["board", "card"], name="flagged_card_unique")]

    def __str__(self) -> str:
        return self.card
