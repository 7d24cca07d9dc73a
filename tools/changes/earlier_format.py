"""Reading the changes that version 0.1 recorded. Each has one file that holds the old contents, one after another."""

import io
from contextlib import suppress
from pathlib import Path

from hermesbridge.storage import data_folder
from tools.changes.states import PathState, Step
from tools.changes.store import Store
from tools.fs.disk import FOLDER
from tools.models import Change


def is_used_by(change: Change) -> bool:
    return bool(change.steps) and isinstance(change.steps[0], dict)


def kept_file(token: str) -> Path:
    return data_folder.path() / "undo" / token


def steps_of(change: Change) -> list[Step]:
    """Give its steps. Where it set a mode, the new one was not recorded."""
    order = (change.pk, 0)
    steps = [Step(order, folder, None, PathState(FOLDER)) for folder in change.folders]
    for record in change.steps:
        before = PathState(record["before"], record["mode"], record["size"]) if record["before"] else None
        mode = before.mode if before and not record["mode_changed"] else None
        steps.append(Step(order, record["path"], before, PathState(record["after"], mode) if record["after"] else None))
    return steps


def copy_contents(change: Change, store: Store) -> None:
    with suppress(FileNotFoundError), kept_file(change.token).open("rb") as file:
        for record in change.steps:
            if record["before"]:
                store.put(io.BytesIO(file.read(record["size"])))
