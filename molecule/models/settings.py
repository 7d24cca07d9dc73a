"""What the owner has decided about Molecule."""

import ipaddress
import secrets

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models

from hermesbridge.fields import LinesField, SecretField, between, lines
from hermesbridge.lib import network
from hermesbridge.models import SettingsModel
from hermesbridge.storage import config_cache
from molecule import wire


def validate_listening_host(host: str) -> None:
    if host != "localhost" and not _is_address(host):
        raise ValidationError("Give an IP address of this machine, such as 127.0.0.1, or 0.0.0.0 for all of them.")


def validate_callback_url(url: str) -> None:
    if wire.destination(url) is None:
        raise ValidationError("Give an HTTP or HTTPS address, such as http://127.0.0.1:8646/a2a/reply.")


def validate_callback_hosts(text: str) -> None:
    # Underscores are common in the names of containers.
    name = RegexValidator(r"\A[A-Za-z0-9_.-]{1,253}\Z", "Give bare host names or IP addresses, with no port or path.")
    for host in lines(text):
        if not _is_address(host):
            name(host)


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


class Offer(models.TextChoices):
    """Where the dashboard's question about one shared conversation stands."""

    NOT_DUE = "not_due"
    SHOWN = "shown"
    ANSWERED = "answered"


class MoleculeSettings(SettingsModel):
    molecule_enabled = models.BooleanField(
        "answer Molecule",
        default=False,
        help_text="Takes messages from a Molecule runtime and has Hermes answer them. Choose a profile first. "
        "Turning it on makes a secret if there is none. Turning it off cancels the messages that are not yet answered.",
    )
    molecule_profile = models.CharField(
        "Hermes profile",
        max_length=64,
        blank=True,
        validators=[RegexValidator(r"\A[a-z0-9][a-z0-9_-]*\Z", "Give a name that `hermes profile list` shows.")],
        help_text="The profile that answers peers, such as default. They get no files, no past chats and none of "
        "your notes.",
    )
    molecule_shared_conversation = models.BooleanField(
        "one conversation for nameless senders",
        default=False,
        help_text="The stock runtime names no sender, and makes up a new chat for each message. With this on, all "
        "such messages share one conversation, and each can see the earlier ones. With it off, each starts afresh.",
    )
    sharing_offer = models.CharField(
        max_length=10, choices=Offer, default=Offer.NOT_DUE, db_default=Offer.NOT_DUE, editable=False
    )
    molecule_secret = SecretField(
        "shared secret",
        max_length=500,
        blank=True,
        help_text="The runtime's MOLECULE_A2A_PLATFORM_SHARED_SECRET, which replies carry too. "
        "Emptying it while Molecule is on lets in any program of any user on this machine, and nothing else.",
    )
    molecule_callback_url = models.CharField(
        "default callback",
        max_length=wire.MAX_URL_CHARACTERS,
        blank=True,
        validators=[validate_callback_url],
        help_text="Where a reply goes when neither its message nor an earlier one in its chat named a place.",
    )
    molecule_callback_hosts = LinesField(
        "other callback hosts",
        blank=True,
        max_length=20_000,
        validators=[validate_callback_hosts],
        help_text="Hosts that may receive replies, and so the secret, one a line. "
        "This machine and the default callback's host always may.",
    )
    molecule_host = models.CharField(
        "address",
        max_length=64,
        default="127.0.0.1",
        validators=[validate_listening_host],
        help_text="The IP address to listen on. Any but a loopback address needs a secret. The traffic is plain HTTP.",
    )
    molecule_port = models.PositiveIntegerField(
        "port",
        default=8645,
        validators=between(1, 65535),
        help_text="The port that the runtime calls. It serves nothing but Molecule, and a change applies at once.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "Molecule settings"

    def clean(self) -> None:
        if self.molecule_enabled and not self.molecule_profile:
            raise ValidationError(
                "Molecule cannot be on without molecule_profile, the Hermes profile that answers peers. Choose it "
                "with care: by default a turn has your terminal and everyone's past chats."
            )
        if self._is_being_turned_on() and not self.molecule_secret:
            self.molecule_secret = new_secret()
        if self.molecule_shared_conversation:
            self.sharing_offer = Offer.ANSWERED
        if self.is_exposed and _is_address(self.molecule_host):
            raise ValidationError("A molecule_host that is not loopback needs a molecule_secret. Set that first.")

    def _is_being_turned_on(self) -> bool:
        return self.molecule_enabled and not MoleculeSettings.load().molecule_enabled

    @property
    def is_exposed(self) -> bool:
        """Other machines could call it with no secret."""
        return not self.molecule_secret and not network.is_loopback(self.molecule_host)

    @property
    def is_serving(self) -> bool:
        return self.molecule_enabled and bool(self.molecule_profile) and not self.is_exposed


molecule_settings = config_cache.cached(MoleculeSettings.load)
