"""The rights that stand, noted outside the data folder, so that a restore brings back none that has ended since.

The note holds only a digest of each right. `auth.restoring` lists the rights.
"""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from django.db import DatabaseError
from django.db.migrations.recorder import MigrationRecorder

from hermesbridge.lib.files import write_atomically
from hermesbridge.lib.text import digest
from hermesbridge.storage import copies, data_folder

logger = logging.getLogger(__name__)

_POINTER = "rights.json"
"""It names the note, for a copy that is put in another place."""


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


def note(rights: Iterable[Right]) -> None:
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
        with suppress(OSError):
            file.unlink()


def withdraw_ended(rights: Iterable[Right]) -> list[str]:
    """Take from a copy of the data folder what the original no longer had, and say what that was."""
    noted = _read(_file())
    if noted is None and (elsewhere := data_folder.read_table(_POINTER).get("note")):
        noted = _read(Path(elsewhere))
    if noted is None and not copies.is_backup():
        return []  # It was moved here by hand, so nothing is newer.
    standing, losses = set(noted or ()), []
    for right in rights:
        has_ended = right.is_way_in if noted is None else digest(repr(right.key)) not in standing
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
