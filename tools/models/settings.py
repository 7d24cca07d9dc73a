"""The workbench's settings."""

import re

from django.core.exceptions import ValidationError
from django.db import models

from hermesbridge.fields import LinesField, between, lines, validate_host_names
from hermesbridge.lib import network
from hermesbridge.models import SettingsModel
from hermesbridge.storage import config_cache
from tools.fs.paths import fold
from tools.git.ignore import MAX_PATTERN_LENGTH, is_well_formed
from tools.protected_names import DEFAULT_PATTERNS

DEFAULT_PROTECTED = "\n".join(DEFAULT_PATTERNS)
_WILDCARD = re.compile(r"\*(\.[\w-]+)+\.[a-z][\w-]*", re.IGNORECASE)


def validate_patterns(text: str) -> None:
    for line in lines(text):
        if line.startswith("#"):
            continue
        if line.removeprefix("!").startswith("~/"):
            advice = "%(line)s would match nothing, as ~ is not your home here. Give the path from its root: /notes.txt"
            raise ValidationError(advice, params={"line": line})
        if len(fold(line)) > MAX_PATTERN_LENGTH:
            raise ValidationError(f"A pattern may have {MAX_PATTERN_LENGTH:,} characters.")
        # Patterns are matched in lower case, which can turn a range such as [Z-a] around.
        if not is_well_formed(line) or not is_well_formed(fold(line)):
            raise ValidationError("%(line)s is not a .gitignore pattern.", params={"line": line})
        if line == "/":
            raise ValidationError("/ would match nothing. For every file, give *")
        if line.endswith("/**/"):
            advice = "%(line)s would leave out the files that lie directly in that folder. Give %(whole)s"
            raise ValidationError(advice, params={"line": line, "whole": line.removesuffix("/")})


def host_and_port(entry: str) -> tuple[str, int | None] | None:
    """Read NAME or NAME:PORT, with an IPv6 address in brackets, or perhaps `*.` first. Anything else gives None."""
    found = re.fullmatch(r"(?:([*a-z0-9_][a-z0-9_.-]{0,252})|\[([0-9a-f:.]+)\])(?::([0-9]{1,5}))?", entry.lower())
    if not found or not 0 < int(found[3] or 1) < 65536:
        return None
    if entry.startswith("*") and not _WILDCARD.fullmatch(found[1]):
        return None
    if ".." in entry or not network.host_of(f"http://{entry}"):
        return None
    return (found[1] or found[2]).rstrip("."), int(found[3]) if found[3] else None


def validate_sandbox_hosts(text: str) -> None:
    for line in lines(text):
        if not host_and_port(line):
            advice = (
                "%(line)s is not NAME or NAME:PORT, such as pypi.org or *.example.com. Leave out https:// and paths."
            )
            raise ValidationError(advice, params={"line": line})


def validate_download_hosts(text: str) -> None:
    validate_host_names("\n".join(line[2:] if _WILDCARD.fullmatch(line) else line for line in lines(text)))


class WorkbenchSettings(SettingsModel):
    allow_patch = models.BooleanField(
        "allow patches",
        default=False,
        help_text="Lets clients edit files in writable roots, and undo their edits. The kill switch must be off too.",
    )
    allow_exec = models.BooleanField(
        "allow commands",
        default=False,
        help_text="Lets clients run commands in writable roots. The kill switch must be off too.",
    )
    allow_save = models.BooleanField(
        "allow downloads",
        default=False,
        help_text="Lets clients save files from the download hosts into writable roots. "
        "The kill switch must be off too.",
    )
    protected_patterns = LinesField(
        default=DEFAULT_PROTECTED,
        blank=True,
        max_length=20_000,
        validators=[validate_patterns],
        help_text="Files that are never read, searched or written, in any letter case: one .gitignore pattern a line. "
        "The full sandbox hides them from commands too.",
    )
    unlisted_commands = models.CharField(
        max_length=10,
        default="refuse",
        choices=[("refuse", "Refuse"), ("ask", "Ask me"), ("sandbox", "Run in the sandbox")],
        help_text="What becomes of a command line that no rule matches. Where this machine has no sandbox that hides "
        "protected files, you are asked instead.",
    )
    sandbox_hosts = LinesField(
        blank=True,
        max_length=20_000,
        validators=[validate_sandbox_hosts],
        help_text="The hosts that a sandboxed command may reach through the proxy: one NAME or NAME:PORT a line. "
        "A name alone means ports 80 and 443, and *.NAME every name below it.",
    )
    unlisted_hosts = models.CharField(
        max_length=10,
        default="ask",
        db_default="ask",
        choices=[("ask", "Ask me"), ("refuse", "Refuse")],
        help_text="What becomes of a sandboxed connection to any other host, or to a port of this machine.",
    )
    sandbox_megabytes = models.PositiveIntegerField(
        "sandbox size",
        default=4096,
        db_default=4096,
        validators=between(1, 1_000_000),
        help_text="How many megabytes a client's private home, /tmp and /dev/shm may hold together.",
    )
    command_memory_megabytes = models.PositiveIntegerField(
        "memory of a command",
        default=0,
        db_default=0,
        validators=between(0, 100_000_000),
        help_text="How many megabytes of memory one command may use, with all that it starts. "
        "0 means half of this machine's.",
    )
    command_processes = models.PositiveIntegerField(
        "processes of a command",
        default=4096,
        db_default=4096,
        validators=between(8, 1_000_000),
        help_text="How many processes and threads one command may have at a time.",
    )
    witness_commands = models.BooleanField(
        default=True,
        db_default=True,
        help_text="Lets the full sandbox see each write of a command, so that undo can tell its work from yours.",
    )
    undo_megabytes = models.PositiveIntegerField(
        "undo size",
        default=8192,
        db_default=8192,
        validators=between(1, 100_000_000),
        help_text="How many megabytes of earlier contents undo keeps, and so the most that one command may destroy.",
    )
    exec_timeout = models.PositiveIntegerField(
        "command timeout", default=300, validators=between(1, 86_400), help_text="Seconds before a command is ended."
    )
    max_exec_timeout = models.PositiveIntegerField(
        "longest timeout of a call",
        default=3600,
        db_default=3600,
        validators=between(1, 86_400),
        help_text="The most seconds that a client may ask for in place of the command timeout, as for a dev server.",
    )
    download_hosts = LinesField(
        default="files.oaiusercontent.com",
        blank=True,
        max_length=20_000,
        validators=[validate_download_hosts],
        help_text="The hosts that downloads may come from, one a line. *.NAME means every name below it.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "workbench settings"


workbench_settings = config_cache.cached(WorkbenchSettings.load)
