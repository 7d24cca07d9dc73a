"""What the git guard or the quarantine takes out is set aside whole, in case it was the owner's, who can restore it.

It lies in the data folder, where no client can read or alter it, under the id of the process that was running.
"""

import hashlib
import json
import logging
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import write_atomically
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder
from tools.fs import safe_open
from tools.git import config
from tools.git.config import ControlKind
from tools.models.commands import FlaggedFile
from tools.sandbox import git_controls
from tools.sandbox.git_controls import SavedFile

logger = logging.getLogger(__name__)

FOLDER = "set-aside"
MAX_FILES = 100
"""The data folder takes this many files for one process."""


class SetAside(NamedTuple):
    path: str
    kind: ControlKind
    taken: SavedFile
    left: SavedFile | None
    """What was put in its place."""


def replace(process_id: int, entry: SetAside) -> None:
    """Put `left` in a file's place. What the data folder cannot take is moved to a new folder beside the file."""
    git_controls.open_up(os.path.dirname(entry.path))
    if not keep(process_id, entry):
        # Under a name that ends so, a configuration keeps its tokens hidden.
        folder = f"set-aside-{secrets.token_hex(4)}.git"
        with safe_open.parent_of(entry.path) as (parent, name):
            os.mkdir(folder, 0o700, dir_fd=parent)
            with safe_open.parent_of(os.path.join(os.path.dirname(entry.path), folder, name)) as (inside, _):
                os.rename(name, name, src_dir_fd=parent, dst_dir_fd=inside)
        logger.warning("%s was moved into %s beside it.", entry.path, folder)
    git_controls.write(entry.path, entry.left)


def keep(process_id: int, entry: SetAside) -> bool:
    """Store what is taken out, and tell whether that worked."""
    if not entry.taken.is_whole:
        return False
    stored = {"path": entry.path, "kind": entry.kind.name}
    files = {"taken": entry.taken.as_json(), "left": entry.left and entry.left.as_json()}
    try:
        folder = data_folder.folder(FOLDER) / str(process_id)
        folder.mkdir(0o700, exist_ok=True)
        number = max((int(file.stem) for file in folder.glob("*.json")), default=0) + 1
        if number > MAX_FILES:
            return False
        write_atomically(folder / f"{number:03}.json", json.dumps(stored | files).encode())
    except OSError as error:
        logger.warning("%s could not be kept in the data folder: %s", entry.path, error)
        return False
    return True


def _entries(process_id: int) -> Iterator[tuple[Path, SetAside]]:
    """List what was set aside for a process, the newest first."""
    for file in sorted((data_folder.path() / FOLDER / str(process_id)).glob("*.json"), reverse=True):
        stored = json.loads(file.read_bytes())
        taken, left = SavedFile.from_json(stored["taken"]), stored["left"] and SavedFile.from_json(stored["left"])
        yield file, SetAside(stored["path"], ControlKind[stored["kind"]], taken, left)


def paths(process_id: int) -> list[str]:
    """List the files that can be restored for a process."""
    return sorted({entry.path for _, entry in _entries(process_id)})


def restore(process_id: int, path: str) -> None:
    """Put back what was last taken out of a file. A configuration keeps what has been set in it since."""
    found = [(file, entry) for file, entry in _entries(process_id) if entry.path == path]
    name = clip(path, 300)
    if not found:
        cause = f"Nothing of {name} is set aside for process {process_id}."
        raise BridgeError("not_found", cause, "It may have been restored already.", status=404)
    file, entry = found[0]
    now = git_controls.read(path, entry.kind)
    if now is None or now in (entry.left, entry.taken):
        wanted = entry.taken
    elif entry.kind is ControlKind.CONFIG and stat.S_ISREG(now.mode) and now.is_whole:
        known = {*config.settings(now.data), *config.settings(entry.left.data if entry.left else b"")}
        data = config.with_added(now.data, (each for each in config.settings(entry.taken.data) if each not in known))
        wanted = SavedFile(now.mode, data, len(data))
    else:
        remedy = "Remove it first, if you want what was set aside in its place."
        raise BridgeError("file_changed", f"{name} has changed since it was set aside.", remedy, status=409)
    _receipt(path, wanted).mkdir(exist_ok=True)  # First, since a command's guard may be watching.
    try:
        git_controls.write(path, wanted)
    except OSError as error:
        cause = f"{name} could not be restored: {error.strerror}."
        raise BridgeError("not_found", cause, "Bring its folder back, and try again.", status=404) from None
    file.unlink()
    FlaggedFile.objects.filter(source=f"process {process_id}", path=encodable(path)).update(dismissed=True)


def was_restored(path: str, file: SavedFile) -> bool:
    """Tell whether the owner has asked for just this content at this path."""
    return file.is_whole and _receipt(path, file).exists()


def _receipt(path: str, file: SavedFile) -> Path:
    digest = hashlib.sha256(os.fsencode(path) + b"\0" + file.data).hexdigest()
    return data_folder.path() / FOLDER / f"restored-{digest}"


def forget(cutoff: datetime) -> None:
    for folder in (data_folder.path() / FOLDER).glob("*"):
        if folder.stat().st_mtime < cutoff.timestamp():
            shutil.rmtree(folder)
