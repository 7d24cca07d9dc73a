"""Approving folders, and giving them to clients."""

import os
from collections.abc import Sequence

from django.db import transaction

from hermesbridge import config
from hermesbridge.errors import BridgeError
from hermesbridge.lib import files, program
from hermesbridge.models import Client
from tools.models import Root, RootAccess, RootGrant


def absolute(path: str) -> str:
    if not path:
        raise BridgeError("invalid_path", "The path is empty.", "Name a folder.")
    return str(files.absolute(path))


def matching(path: str) -> Root | None:
    """The root that is this folder, by whatever path."""
    real = os.path.realpath(absolute(path))
    return next((root for root in Root.objects.all() if os.path.realpath(root.path) == real), None)


def named(path: str) -> Root:
    if root := matching(path):
        return root
    raise BridgeError(
        "root_not_found",
        f"{absolute(path)} is not a root.",
        f"`{program.NAME} root list` shows them, and `root add PATH` approves one.",
    )


@transaction.atomic
def approve(path: str, *, read_only: bool) -> Root:
    """Add a root, or turn an existing one on with this mode."""
    root = matching(path) or Root(path=absolute(path))
    root.read_only, root.enabled = read_only, True
    config.validate(root)
    root.save()
    return root


@transaction.atomic
def grant(client: Client, roots: Sequence[Root] | None) -> None:
    """Give a client exactly these roots, or all of them for None."""
    RootAccess.objects.update_or_create(client=client, defaults={"all_roots": roots is None})
    RootGrant.objects.filter(client=client).delete()
    for root in dict.fromkeys(roots or ()):
        RootGrant.objects.create(client=client, root=root)
