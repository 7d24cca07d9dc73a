"""Rules allow commands, and flags tell the owner of files that deserve a look."""

import os

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from hermesbridge.errors import BridgeError
from hermesbridge.fields import LinesField, between, lines
from hermesbridge.lib.text import encodable
from hermesbridge.storage.config_cache import Watched
from tools.models.roots import Root
from tools.shell import syntax
from tools.shell.syntax import ShellLine


def validate_command(text: str) -> None:
    if text != encodable(text) or "\0" in text:
        raise ValidationError("Give the command in valid Unicode.")


def validate_folders(text: str) -> None:
    for line in lines(text):
        if not os.path.isabs(os.path.expanduser(line)) or line != encodable(line) or "\0" in line:
            raise ValidationError("%(line)s is not a full path.", params={"line": encodable(line)})


class Rule(Watched):
    """A rule allows a command, and says with what rights it runs."""

    command = models.CharField(
        max_length=1000,
        validators=[validate_command],
        help_text="The words that a command must start with, such as: git status. Quote a word that holds a space.",
    )
    exact = models.BooleanField(default=False, help_text="Allow these words only, with no more after them.")
    shell = models.BooleanField(
        "a whole shell line",
        default=False,
        db_default=False,
        help_text="Allow exactly this line, pipes and all, and run it in a shell.",
    )
    root = models.ForeignKey(
        Root,
        models.CASCADE,
        null=True,
        blank=True,
        help_text="Allow it only in this root. The rule goes when the root does. Empty means every root.",
    )
    ask = models.BooleanField(
        "ask me each time", default=False, db_default=False, help_text="It waits until you have approved it."
    )
    timeout = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=between(1, 86_400),
        help_text="Seconds before it is ended. Empty means the command timeout of the workbench settings.",
    )
    sandbox = models.BooleanField(
        default=True, help_text="Confine it to the client's roots. When off, it can read and change all that you can."
    )
    network = models.BooleanField(
        "allow the network",
        default=False,
        help_text="Let it connect and listen inside the sandbox: on the internet, and on this machine too.",
    )
    read_protected = models.BooleanField(
        "show protected files",
        default=False,
        db_default=False,
        help_text="Let it read and change the files that protected patterns match, such as .env.",
    )
    git_config = models.BooleanField(
        "allow git configuration",
        default=False,
        db_default=False,
        help_text="Let it change a repository's configuration and hooks, which your own git then obeys.",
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

    @property
    def line(self) -> ShellLine:
        return ShellLine.read(self.command)

    def twin(self) -> "Rule | None":
        """Find the other rule that matches the very same commands, if there is one."""
        others = Rule.objects.filter(root=self.root_id, exact=self.exact or self.shell).exclude(pk=self.pk)
        return next((other for other in others if other.line == self.line), None)

    def clean(self) -> None:
        """Check what both the admin and the command line must refuse."""
        self.exact = self.exact or self.shell
        stored = Rule.objects.filter(pk=self.pk).first() or Rule()
        problems = {"command": self._problem_with_words(stored)} if self.command else {}
        for field in ("read_folders", "write_folders"):
            # A folder that has gone since it was listed must not keep the rule from being narrowed.
            added = [line for line in lines(getattr(self, field)) if line not in lines(getattr(stored, field))]
            paths = [path for path in map(os.path.expanduser, added) if os.path.isabs(path)]
            if missing := [encodable(path) for path in paths if not os.path.exists(path)]:
                problems[field] = f"{missing[0]} does not exist. Check the path, or create it first."
        if any(problems.values()):
            raise ValidationError({field: problem for field, problem in problems.items() if problem})

    def _problem_with_words(self, stored: "Rule") -> str:
        if not self.exact and self.command.split()[-1:] == ["*"]:
            return "Leave out the final *: a rule allows further words unless it is exact."
        if not self.shell:
            try:
                syntax.plain_words(self.command)
            except BridgeError as error:
                if error.code == "shell_syntax":
                    return f"{error.cause} Put what is only text in single quotes, or make it a whole shell line."
                return error.message
        is_new = (self.command, self.exact, self.root_id) != (stored.command, stored.exact, stored.root_id)
        if (is_new or self.shell != stored.shell) and self.twin():
            return "There is a rule with these words already. Change that one instead."
        return ""


class RemoteRule(Watched):
    """It lets a project's sandboxed commands use one git remote with the owner's credentials."""

    root = models.ForeignKey(Root, models.CASCADE, help_text="The rule goes when this root does.")
    project = models.CharField(max_length=4096, help_text="The folder whose commands may use it.")
    address = models.CharField(max_length=4096, help_text="Where the remote is.")
    may_push = models.BooleanField(default=False, help_text="When off, they may only fetch.")

    class Meta:
        ordering = ["project", "address"]
        verbose_name = "git remote"

    def __str__(self) -> str:
        return f"git {'push' if self.may_push else 'fetch'} {self.address}"


class FlaggedFile(models.Model):
    """A client changed this file, which another program runs without being asked."""

    at = models.DateTimeField("time", default=timezone.now, db_index=True, help_text="When it was noticed.")
    client_name = models.CharField("client", max_length=64, help_text="Whose work changed it.")
    source = models.CharField(max_length=80, db_index=True, help_text="The process or change in which it happened.")
    path = models.CharField(max_length=4096, help_text="The file.")
    reverted = models.BooleanField(default=False, help_text="Whether the bridge put it back as it was.")
    held = models.TextField(
        "what was taken out",
        blank=True,
        help_text="Its content before it was put back, in case that was your own work.",
    )
    dismissed = models.BooleanField(default=False, db_index=True, help_text="Whether it has left the dashboard.")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.path

    @property
    def process_id(self) -> int | None:
        kind, _, number = self.source.partition(" ")
        return int(number) if kind == "process" and number.isdecimal() else None

    @property
    def advice(self) -> str:
        if self.reverted:
            return "Other programs would obey it, so it was set aside. If it is your own work, restore it on its page."
        if not self.client_name:
            return "Other programs obey it. If you changed it yourself, all is well. If not, read it now."
        return "Other programs run it unasked, so read it before you open the project."
