"""What `connect` changed, kept in the data folder for `rollback` and `doctor`."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import write_atomically
from hermesbridge.storage import data_folder


class KeyEdit(BaseModel):
    """One entry that was set, or one item that was added to a list or removed from it."""

    action: Literal["set", "add", "remove"]
    keys: list[str]
    value: Any
    present: int
    """How many of the keys existed before."""
    before: Any = None
    """The earlier value of an entry that was set."""
    position: int = 0
    """Where a removed item was."""


class FileEdit(BaseModel):
    named: str
    """The path before links were followed. Its name tells the format."""
    backup: str | None
    """The file in `backups/` with the bytes to go back to; None if there was no file."""
    written: str
    """The digest of what `connect` wrote."""
    changes: list[KeyEdit]
    """The edited keys. A file that was installed whole has none."""


class Registration(BaseModel):
    target: str
    file: str
    made_client: bool


class Record(BaseModel):
    registrations: list[Registration] = []
    files: dict[str, FileEdit] = {}
    """The edited files, by real path."""
    folders: list[str] = []
    """Those that `connect` created."""
    clients: list[str] = []
    """Those that steps made, besides the targets' own."""
    leftovers: list[str] = []


def path() -> Path:
    return data_folder.path() / "connected.json"


def load() -> Record:
    try:
        return Record.model_validate_json(path().read_bytes())
    except FileNotFoundError:
        return Record()
    except ValidationError:
        raise BridgeError(
            "record_damaged",
            f"{path()} is damaged.",
            f"Move it aside and connect again; the earlier files are in {backup_file('')}.",
        ) from None


def save(record: Record) -> None:
    write_atomically(path(), record.model_dump_json(indent=1).encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def backup_file(name: str) -> Path:
    return data_folder.path() / "backups" / name


def back_up(file: Path, data: bytes) -> str:
    name = f"{digest(data)[:12]}-{file.name}"
    write_atomically(data_folder.folder("backups") / name, data)
    return name
