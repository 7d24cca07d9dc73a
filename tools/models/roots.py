"""The approved folders, and which of them each client has."""

import os
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from hermesbridge.lib.text import encodable
from hermesbridge.models import Client
from hermesbridge.storage.config_cache import Watched


class Root(Watched):
    """An approved folder."""

    path = models.CharField(
        max_length=4096, unique=True, help_text="The full path of a folder that clients may work in. ~ is your home."
    )
    resolved = models.CharField(
        "leads to",
        max_length=4096,
        editable=False,
        help_text="Where the path led when you approved it. A link put there later opens nothing new.",
    )
    read_only = models.BooleanField(
        "read-only", default=False, help_text="Nothing in it may be changed. Where roots nest, the deepest decides."
    )
    no_commands = models.BooleanField(
        default=False, db_default=False, help_text="Its files may be edited, but no command runs or writes in it."
    )
    partial_undo = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Work with no witness may run in it, though undo cannot keep a copy of all that it holds.",
    )
    enabled = models.BooleanField(default=True, help_text="Turn it off to shut the folder without forgetting it.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.path

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Follow the path's links only if it is new, so that no other edit approves where a link leads now."""
        _list_roots_of_remote_clients()
        if self._has_new_path():
            self.resolve_again()
        super().save(*args, **kwargs)

    def resolve_again(self) -> None:
        earlier, self.resolved = self.resolved, os.path.realpath(self.path)
        if earlier:
            RootAccess.objects.filter(default_root=earlier).update(default_root=self.resolved)

    def clean(self) -> None:
        if not self.path:
            return
        path = os.path.expanduser(self.path)
        if not os.path.isabs(path) or path != encodable(path):
            raise ValidationError({"path": "Give the folder's full path, in valid Unicode."})
        self.path = os.path.abspath(path)
        if not self._has_new_path():  # A root whose folder has gone can still be turned off.
            return
        if not os.path.isdir(self.path):
            raise ValidationError({"path": f"{self.path} is not a folder. Check the path, or create it first."})
        for other in Root.objects.exclude(pk=self.pk).exclude(path=self.path):
            if os.path.realpath(other.path) == os.path.realpath(self.path):
                raise ValidationError({"path": f"This is the same folder as the root {other}. Change that one."})

    def _has_new_path(self) -> bool:
        return not Root.objects.filter(pk=self.pk, path=self.path).exists()


class RootAccess(Watched):
    """Says whether a client has every root, and which is its default. One without this row has all, and the oldest."""

    client = models.OneToOneField(Client, models.CASCADE, related_name="root_access")
    all_roots = models.BooleanField(
        default=True,
        help_text="Every root, and unless it is remote, later ones too. When off, it has only those listed below, "
        "which may be none.",
    )
    default_root = models.CharField(
        max_length=4096,
        blank=True,
        default="",
        help_text="Where its relative paths start. If that root goes, they are refused until you choose another.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "root access"

    def __str__(self) -> str:
        return "All roots" if self.all_roots else "Only the listed roots"


class RootGrant(Watched):
    """One of a client's roots. Unless another is chosen, the oldest grant is its default root."""

    client = models.ForeignKey(Client, models.CASCADE, related_name="root_grants")
    root = models.ForeignKey(Root, models.CASCADE, help_text="Adding one here turns “all roots” off.")

    class Meta:
        ordering = ["id"]
        verbose_name = "listed root"
        constraints = [models.UniqueConstraint(fields=["client", "root"], name="root_granted_once")]

    def __str__(self) -> str:
        return self.root.path


def _list_roots_of_remote_clients() -> None:
    """Hold each remote client that has every root to those that are on now, so that it gains no later one.

    One without the workbench is left out: its tasks would get the roots that were listed.
    """
    roots = list(Root.objects.all())
    for client in Client.objects.filter(remote=True, workbench=True).exclude(root_access__all_roots=False):
        access, _ = RootAccess.objects.get_or_create(client=client)
        access.all_roots = False
        if roots and not roots[0].enabled:  # Its relative paths must not move to the next root.
            access.default_root = access.default_root or roots[0].resolved
        access.save()
        RootGrant.objects.filter(client=client).delete()
        RootGrant.objects.bulk_create(RootGrant(client=client, root=root) for root in roots if root.enabled)
