"""Approving folders, and giving them to clients."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import transaction

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.lib import files, program
from hermesbridge.models import Client
from tools.access.paths import AccessTable, PathAccess
from tools.models import Root, RootAccess, RootGrant


def absolute(path: str) -> str:
    if not path:
        raise BridgeError("invalid_path", "The path is empty.", "Name a folder.")
    return str(files.absolute(path))


def matching(path: str) -> Root | None:
    """Find the root that is this folder, by whatever path."""
    real = os.path.realpath(absolute(path))
    return next((root for root in Root.objects.all() if os.path.realpath(root.path) == real), None)


def named(path: str) -> Root:
    if root := matching(path):
        return root
    raise BridgeError(
        "root_not_found",
        f"{absolute(path)} is not a root.",
        f"`{program.NAME} root list` shows them, and `{program.NAME} root add PATH` approves one.",
    )


@transaction.atomic
def approve(path: str, *, read_only: bool, no_commands: bool = False) -> Root:
    """Add a root, or turn an existing one on with this mode."""
    root = matching(path) or Root(path=absolute(path))
    root.read_only, root.no_commands, root.enabled = read_only, no_commands, True
    config.validate(root)
    root.resolve_again()
    root.save()
    return root


@transaction.atomic
def grant(client: Client, roots: Sequence[Root] | None) -> None:
    """Give a client exactly these roots, or all of them for None. Its default root stays, if it still has that."""
    earlier = PathAccess(clients.as_caller(client), AccessTable.load())
    given = [root.resolved for root in (Root.objects.all() if roots is None else roots)]
    access, is_new = RootAccess.objects.get_or_create(client=client)
    access.all_roots = roots is None
    if earlier.default_path not in given:
        access.default_root = ""
    elif earlier.default_path != given[0] and not is_new:
        access.default_root = earlier.default_path
    access.save()
    RootGrant.objects.filter(client=client).delete()
    for root in dict.fromkeys(roots or ()):
        RootGrant.objects.create(client=client, root=root)


def are_used_by(client: Client) -> bool:
    """Say whether a client works in its roots: itself, or through tasks, which have only those listed for it."""
    if client.workbench:
        return True
    return (client.delegate or client.workers) and RootGrant.objects.filter(client=client).exists()


def remove(root: Root) -> None:
    with keeping_defaults():
        root.delete()


@transaction.atomic
def make_default(root: Root, only: Client | None = None) -> list[Client]:
    """Start relative paths in this root, for one client or for all that have it. Give the clients concerned."""
    having = [
        c for c, view in _views(AccessTable.load()).items() if root.resolved in _folders(view) and only in (None, c)
    ]
    if not having:
        raise BridgeError(
            "root_not_found",
            f"{f'Client {only} does not have' if only else 'No client has'} {root}, or it is turned off.",
            "Give it the root on its page in the admin.",
        )
    for client in having:
        RootAccess.objects.update_or_create(client=client, defaults={"default_root": root.resolved})
    return having


def advice_on_defaults() -> str:
    """Name the clients whose relative paths are refused for want of a default root, if there are any."""
    views = {
        client: view for client, view in _views(AccessTable.load()).items() if client.workbench and not client.revoked
    }
    names = [client.name for client, view in views.items() if view.roots and view.default_path not in _folders(view)]
    if not names:
        return ""
    return (
        f"The default root is off, gone or not listed, so relative paths are refused, for: {', '.join(names)}. "
        f"Choose another on the client's page in the admin, or with `{program.NAME} root default PATH`."
    )


def advice_on_remote_clients(root: Root) -> str:
    """Name the remote clients that lack this root, if there are any."""
    lacking = Client.objects.filter(remote=True, revoked=False, workbench=True).exclude(root_grants__root=root)
    names = ", ".join(client.name for client in lacking)
    if not names:
        return ""
    return (
        f"A remote client gets no later root by itself, so {root} is not on the list of: {names}. Add it on the "
        f"client's page in the admin, or name all its roots with `{program.NAME} client set NAME --root PATH`."
    )


@contextmanager
def keeping_defaults() -> Iterator[None]:
    """Wrap an edit of roots or grants, so that no client's relative paths move to another of its roots by themselves.

    A client whose default would move gets the old one as its chosen default, even if that root has gone.
    """
    with transaction.atomic():
        earlier = AccessTable.load()
        before = _views(earlier)
        yield
        for client, now in _views(AccessTable.load()).items():
            then = before.get(client)
            if then is None or client.pk in earlier.chosen_defaults:
                if not now.roots:
                    RootAccess.objects.filter(client=client).update(default_root="")
            elif _would_move(then, now):
                access, _ = RootAccess.objects.get_or_create(client=client)
                access.default_root = access.default_root or then.default_path
                access.save()


def _would_move(then: PathAccess, now: PathAccess) -> bool:
    if then.default_path in ("", now.default_path):
        return False
    was_just_limited = then.has_all_roots and not now.has_all_roots
    return then.default_path in _folders(now) or (now.default_path in _folders(then) and not was_just_limited)


def _views(access: AccessTable) -> dict[Client, PathAccess]:
    return {client: PathAccess(clients.as_caller(client), access) for client in Client.objects.all()}


def _folders(view: PathAccess) -> list[str]:
    return [root.real for root in view.roots]
