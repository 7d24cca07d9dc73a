"""Which board a project's folder leads to."""

import os
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from a2a.kanban.reader import DEFAULT_BOARD


@dataclass(frozen=True)
class Route:
    board: str
    reason: str
    folder: str = ""
    """The folder that matched: the project's own, or one above it."""


def comparable(name: str) -> str:
    return unicodedata.normalize("NFC", os.path.normcase(name))


def route(project: str, mapped: Mapping[str, str]) -> Route:
    """`mapped` gives a board for real paths and bare names. The deepest match wins; at one depth, the path does."""
    boards = {comparable(folder): board for folder, board in mapped.items()}
    for folder in (PurePath(project), *PurePath(project).parents):
        if board := boards.get(comparable(str(folder))):
            return Route(board, f"The folder {folder} is mapped to it.", str(folder))
        if board := boards.get(comparable(folder.name)):
            return Route(board, f"Folders named {folder.name} are mapped to it.", str(folder))
    return Route(DEFAULT_BOARD, "No mapping matches this folder. The owner can add one under Projects in the admin.")
