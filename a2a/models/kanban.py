"""Which board a project's work goes to, and where each epic's went."""

import os

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models

from a2a.kanban.reader import SLUG
from a2a.models.ledger import Task
from hermesbridge.lib.text import encodable
from hermesbridge.storage.config_cache import Watched


class Project(Watched):
    """A folder, or a folder's name, mapped to a board."""

    folder = models.CharField(
        max_length=4096,
        unique=True,
        help_text="A full path such as ~/code/garden, or a bare name such as garden for every folder so named. "
        "It covers the folders inside too, and the deepest match wins.",
    )
    board = models.CharField(
        max_length=64,
        validators=[
            RegexValidator(rf"\A{SLUG}\Z", "Use small letters, digits, - and _, and begin with a letter or digit.")
        ],
        help_text="The slug of the Hermes board that gets this project's cards.",
    )

    class Meta:
        ordering = ["folder"]

    def __str__(self) -> str:
        return self.folder

    def clean(self) -> None:
        if not self.folder:
            return
        folder = os.path.expanduser(self.folder)
        if os.path.isabs(folder) and folder == encodable(folder):
            self.folder = os.path.abspath(folder)
            self._refuse_an_alias()
            return
        self.folder = folder.rstrip("/" + os.sep)
        is_bare_name = not os.path.dirname(self.folder) and self.folder not in ("", ".", "..")
        if not is_bare_name or folder != encodable(folder):
            raise ValidationError({"folder": "Give a folder's full path, or one bare name with no slash in it."})

    def _refuse_an_alias(self) -> None:
        real = os.path.realpath(self.folder)
        for other in Project.objects.exclude(pk=self.pk).exclude(folder=self.folder):
            if os.path.isabs(other.folder) and os.path.realpath(other.folder) == real:
                raise ValidationError({"folder": f"This is the same folder as {other}. Change that mapping instead."})


class KanbanBoard(Project):
    """Boards are in Hermes's files. This only gives their pages a place in the admin."""

    class Meta:
        proxy = True


class Epic(models.Model):
    """What the lead was told with an epic, apart from its text."""

    task = models.OneToOneField(Task, models.CASCADE, related_name="epic", help_text="The lead's planning turn.")
    project_path = models.CharField("project", max_length=4096, help_text="The folder that the work is for.")
    board = models.CharField(max_length=64, help_text="Where its cards belong.")
    board_reason = models.TextField("why that board", help_text="The mapping that chose it.")
    context_peer = models.CharField(max_length=256, blank=True, help_text="The peer to be named on each card.")
    approved = models.BooleanField(default=False, help_text="The owner was asked about it, and said yes.")
    mark = models.CharField(max_length=40, help_text="A card with this in its body counts as one of the epic's.")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.task.public_id


class RepeatKey(models.Model):
    """An idempotency key that came with a repeat of an earlier task's content, and so names that task too."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="repeat_keys")
    key = models.CharField(max_length=256, db_index=True)

    def __str__(self) -> str:
        return self.key
