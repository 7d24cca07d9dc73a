import os

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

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


class Process(models.Model):
    """A command that runs or has run. Its output and input are never stored."""

    started_at = models.DateTimeField("started", default=timezone.now, db_index=True, help_text="When it started.")
    client_name = models.CharField("client", max_length=64, db_index=True, help_text="Who ran it.")
    command = models.CharField(max_length=1000, help_text="The command line, cut at 1,000 characters.")
    workdir = models.CharField("folder", max_length=4096, help_text="Where it ran.")
    sandboxed = models.BooleanField(help_text="Whether the sandbox confined it.")
    ended_at = models.DateTimeField("ended", null=True, db_index=True, help_text="Empty while it runs.")
    exit_code = models.BigIntegerField(null=True, help_text="0 means success. A negative one is the ending signal.")
    ended_by = models.CharField(max_length=20, blank=True, help_text="Why the bridge ended it, if it did.")
    mark = models.CharField(max_length=80, blank=True)
    tag = models.CharField(max_length=32)
    temporary = models.CharField(max_length=4096)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "processes"

    def __str__(self) -> str:
        return f"Process {self.pk}"
