"""The copies of attached files, kept in the data folder from a task's arrival until Hermes is done with it."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from django.db.models import Q

from a2a.ledger.states import ACTIVE, State
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import sync_folder, write_through
from hermesbridge.storage import data_folder

FOLDER = "attachments"
MAX_FILES = 10
MAX_BYTES = 20 * 1024 * 1024
"""This is for all the files of one task together."""
MAX_HELD_BYTES = 10 * MAX_BYTES
"""This is for all the unfinished tasks of one holder together."""

_IN_USE = Q(state__in=ACTIVE) | Q(state=State.OUTCOME_UNKNOWN, held_until__isnull=False)


@dataclass(frozen=True)
class Attachment:
    name: str
    """The copy's file name. The bridge chooses it."""
    label: str
    """What the caller calls it."""
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class StagedFiles:
    """Files that are on the disk, and belong to no task yet."""

    files: Sequence[Attachment] = ()
    folder: Path | None = None
    identity: tuple[str, ...] = ()
    """It tells these files from any others, for the idempotency check."""


def require_fit(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_BYTES:
        raise BridgeError(
            "too_large",
            f"A task takes at most {MAX_FILES} attachments, of {MAX_BYTES >> 20} MiB together.",
            "Attach less. Hermes can read what is in its project by itself.",
            status=413,
        )


@contextmanager
def staged(files: Sequence[Attachment]) -> Iterator[StagedFiles]:
    """Write the files outside any transaction. They are removed again unless a task adopts them meanwhile."""
    if not files:
        yield StagedFiles()
        return
    require_fit(len(files), sum(len(file.data) for file in files))
    folder = Path(tempfile.mkdtemp(prefix="new-", dir=data_folder.folder(FOLDER)))
    try:
        for file in files:
            write_through(folder / file.name, file.data)
        sync_folder(folder)
        yield StagedFiles(
            files, folder, tuple(f"{hashlib.sha256(file.data).hexdigest()} {file.label}" for file in files)
        )
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def adopt(task: Task, given: StagedFiles) -> None:
    """Give the files to a task that is about to be saved, and name them in its prompt."""
    if not given.folder:
        return
    task.attachments = [{"name": file.name, "size": len(file.data)} for file in given.files]
    held = Task.objects.filter(_IN_USE, holder=task.holder).order_by().values_list("attachments", flat=True)
    if sum(file["size"] for files in (*held, task.attachments) for file in files) > MAX_HELD_BYTES:
        raise BridgeError(
            "queue_full",
            f"Your unfinished tasks may hold {MAX_HELD_BYTES >> 20} MiB of attachments in all.",
            "Let some finish, or cancel some, then call again.",
            retryable=True,
            status=429,
        )
    given.folder.rename(folder_of(task))
    sync_folder(given.folder.parent)
    lines = (
        f"- {path} (sent as {json.dumps(file.label, ensure_ascii=False)})"
        for path, file in zip(paths_of(task), given.files, strict=True)
    )
    opening = "[Attached files. These copies are erased when this turn ends, so save your own work elsewhere.]"
    task.prompt = "\n".join((task.prompt, "", opening, *lines))


def paths_of(task: Task) -> list[Path]:
    return [folder_of(task) / file["name"] for file in task.attachments]


def erase(task: Task) -> None:
    if task.attachments:
        shutil.rmtree(folder_of(task), ignore_errors=True)


def erase_leftovers() -> None:
    """Remove what a crash left. This runs before the server listens, so nothing is being staged."""
    for folder in list((data_folder.path() / FOLDER).glob("*")):
        if not Task.objects.filter(_IN_USE, public_id=folder.name).exists():
            shutil.rmtree(folder, ignore_errors=True)


def folder_of(task: Task) -> Path:
    return data_folder.path() / FOLDER / task.public_id
