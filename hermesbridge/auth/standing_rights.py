"""The rights that stand, noted outside the data folder, so that a restore brings back none that has ended since.

The note holds only a digest of each right. Each app lists its own in `hooks.rights`.
"""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import DatabaseError
from django.db.migrations.recorder import MigrationRecorder

from hermesbridge import hooks
from hermesbridge.auth import clients
from hermesbridge.lib import program
from hermesbridge.lib.files import write_atomically
from hermesbridge.lib.text import clip, digest
from hermesbridge.models import AuditRecord, Client, OAuthGrant
from hermesbridge.models.oauth import OAuthRefreshToken
from hermesbridge.storage import copies, data_folder

logger = logging.getLogger(__name__)

_POINTER = "rights.json"
"""It names the note, for a copy that is put in another place."""

EVENT = "restore"
"""The `tool` of the audit records that say what a restore withdrew."""


@dataclass(frozen=True)
class Right:
    key: tuple[object, ...]
    """What makes it this very right. Its `repr` must stay the same from one version to the next."""
    withdraw: Callable[[], object]
    loss: str
    """A sentence that tells the owner what was withdrawn, unless another right's says it."""
    is_way_in: bool = False
    """A backup loses such a right also when there is no note to vouch for it."""


def folder() -> Path:
    home = data_folder.path()
    return home.parent / f".{home.name}-rights"


def protected_paths() -> list[str]:
    return [os.path.realpath(folder())]


def _note_down(rights: Iterable[Right]) -> None:
    """Bring the note up to date. If it cannot be written, remove it: an old one would vouch for what has ended."""
    try:
        if not (data_folder.is_replaced() or copies.is_copy()):
            _write(_file(), rights)
    except DatabaseError as error:
        logger.warning("The rights could not be read, so their note stays as it was. %s", error)


def _write(file: Path, rights: Iterable[Right]) -> None:
    try:
        with data_folder.lock("rights"):
            standing = sorted(digest(repr(right.key)) for right in rights)
            if standing != _read(file):
                file.parent.mkdir(mode=0o700, exist_ok=True)
                write_atomically(file, json.dumps(standing).encode())
            if data_folder.read_table(_POINTER) != {"note": str(file)}:
                data_folder.write_table(_POINTER, {"note": str(file)})
    except OSError as error:
        logger.info("%s could not be written, so a restored backup would shut every client out. %s", file, error)
        try:
            file.unlink(missing_ok=True)
        except OSError as failure:
            logger.warning("%s is out of date, and could not be removed. %s", file, failure)


def _withdraw_unnoted(rights: Iterable[Right]) -> list[str]:
    """Take from a copy of the data folder what the original no longer had, and say what that was."""
    noted = _read(_file())
    elsewhere = data_folder.read_table(_POINTER).get("note")
    if noted is None and elsewhere:
        noted = _read(Path(elsewhere))
    if noted is None and not copies.is_backup():
        return []  # It was moved here by hand, so nothing is newer.
    standing, losses = set(noted or ()), []
    for right in rights:
        if noted is None:
            has_ended = right.is_way_in
        else:
            has_ended = digest(repr(right.key)) not in standing
        if has_ended:
            right.withdraw()
            losses.append(right.loss)
    return [loss for loss in losses if loss]


def _file() -> Path:
    """Name the note after the database's first moment, so that a new install in the same place leaves it alone."""
    first = MigrationRecorder.Migration.objects.order_by("pk").values_list("applied", flat=True).first()
    return folder() / f"{digest(str(first))[:16]}.json"


def _read(file: Path) -> list[str] | None:
    try:
        return [str(each) for each in json.loads(file.read_bytes())]
    except (OSError, ValueError, TypeError):
        return None


def note() -> None:
    _note_down(_every_right())


def withdraw_ended() -> None:
    """End every sign-in to the admin, whose state the note does not follow, and each right that has ended."""
    Session.objects.all().delete()
    losses = _withdraw_unnoted(_every_right())
    if User.objects.exclude(password__startswith="!").update(password="!"):
        losses.append(f"The admin's passwords are removed. `{program.NAME} login` needs none.")
    for loss in losses:
        AuditRecord.objects.create(tool=EVENT, subject=clip(loss, 1000), outcome=AuditRecord.OK, duration_ms=0)


def _every_right() -> Iterator[Right]:
    """Read each only when its turn comes, since withdrawing one can change the next."""
    for source in hooks.rights:
        yield from source()


def of_clients() -> Iterator[Right]:
    for client in Client.objects.all():
        if not client.revoked:
            loss = f"Client {client} is revoked. `{program.NAME} client add {client}` lets it in again."
            yield Right(("client", client.name), partial(clients.revoke, client), loss, is_way_in=True)
            client.refresh_from_db()  # It may just have been revoked.
        if not client.revoked:
            loss = f"Client {client} has a new token. `{program.NAME} client url {client}` prints its URL."
            yield Right(("token", client.token_hash), partial(clients.rotate, client), loss)
        row = Client.objects.filter(pk=client.pk)
        for field in (*map(str, client.groups), "remote", "ask_in_client"):
            if getattr(client, field):
                loss = f"Client {client} no longer has {field}."
                yield Right((field, client.name), partial(row.update, **{field: False}), loss)
        if not client.read_only:
            yield Right(("writing", client.name), partial(row.update, read_only=True), f"Client {client} is read-only.")


def of_apps() -> Iterator[Right]:
    """A grant counts with its current refresh tokens, since the app no longer has any earlier one."""
    for grant in OAuthGrant.objects.select_related("app", "client"):
        current = OAuthRefreshToken.objects.filter(grant=grant, revoked=None).order_by("pk")
        key = ("oauth", grant.pk, *current.values_list("token_checksum", flat=True))
        end = partial(grant.end, "The data folder was restored.")
        yield Right(key, end, f"{grant} must sign in again.", is_way_in=True)
