import os

from django.core.exceptions import ValidationError
from django.db import models

from hermesbridge.errors import BridgeError
from hermesbridge.fields import LinesField, lines
from hermesbridge.lib.text import encodable
from hermesbridge.storage.config_cache import Watched
from tools.commands import cmdline
from tools.models.roots import Root


def validate_command(text: str) -> None:
    try:
        parsed = cmdline.split(text)
    except BridgeError as error:
        raise ValidationError(error.message) from None
    if parsed[-1] == "*":
        raise ValidationError("Leave out the final *: a rule allows further words unless it is exact.")
    if text != encodable(text):
        raise ValidationError("Give the command in valid Unicode.")


def validate_folders(text: str) -> None:
    for line in lines(text):
        if not os.path.isabs(os.path.expanduser(line)):
            raise ValidationError("%(line)s is not a full path.", params={"line": line})


class Rule(Watched):
    """Allows a command."""

    command = models.CharField(
        max_length=1000,
        validators=[validate_command],
        help_text="The words that a command must start with, such as: git status. Quote a word that holds a space.",
    )
    exact = models.BooleanField(default=False, help_text="Allow these words only, with no more after them.")
    root = models.ForeignKey(
        Root,
        models.CASCADE,
        null=True,
        blank=True,
        help_text="Allow it only in this root. The rule goes when the root does. Empty means every root.",
    )
    sandbox = models.BooleanField(
        default=True, help_text="Confine it to the client's roots. When off, it can read and change all that you can."
    )
    network = models.BooleanField(
        "allow the network",
        default=False,
        help_text="Let it connect and listen inside the sandbox: on the internet, and on this machine too.",
    )
    read_folders = LinesField(
        "more folders to read",
        blank=True,
        max_length=20_000,
        validators=[validate_folders],
        help_text="Further folders or files that it may read inside the sandbox, one full path a line.",
    )
    write_folders = LinesField(
        "more folders to write",
        blank=True,
        max_length=20_000,
        validators=[validate_folders],
        help_text="Further folders that it may change, such as a package cache, one full path a line. They must exist.",
    )

    class Meta:
        ordering = ["command", "id"]

    def __str__(self) -> str:
        return self.command
