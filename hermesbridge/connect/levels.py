"""The three levels of access that `setup` and the dashboard offer. An app adds its part from its `connect` module."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from django.db import transaction

from hermesbridge.registry import Registry


class Level(StrEnum):
    READ = "read"
    EDIT = "edit"
    WORK = "work"

    @property
    def meaning(self) -> str:
        return {
            Level.READ: "Read and search files.",
            Level.EDIT: "Also change files. Every change can be undone.",
            Level.WORK: "Also run commands: in a sandbox, or with your approval where this machine has none.",
        }[self]


@dataclass(frozen=True)
class Part:
    grant: Callable[[Path | None, Level | None], Iterable[str]]
    """Approves the folder and sets the switches, in the database alone. It gives sentences on what that shuts."""
    is_set_up: Callable[[], bool]


parts: Registry[Part] = Registry("connect")


@transaction.atomic
def grant(folder: Path | None, level: Level | None) -> list[str]:
    """Open a folder at this level, and say what that shuts. With no level, the switches stay as they are."""
    return [sentence for part in parts for sentence in part.grant(folder, level)]


def too_wide(folder: Path) -> str:
    """Say why a folder is more than anyone should approve unasked, or give an empty string."""
    real, home = Path(os.path.realpath(folder)), Path(os.path.realpath(Path.home()))
    if real == real.parent:
        return f"{folder} is a whole disk, with every private file on it"
    is_anothers = real.parent in (Path("/home"), Path("/Users"), Path(home.anchor, "Users"))
    if home.is_relative_to(real) or is_anothers:
        return f"{folder} holds a whole home folder, with its mail, its browser's sign-ins and its start-up files"
    return ""


def is_first_time() -> bool:
    """Say whether the owner has yet to approve anything."""
    return not any(part.is_set_up() for part in parts)
