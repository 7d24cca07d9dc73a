"""Hermes's boards: which exist, which one a project's folder leads to, and which a client sees."""

import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath

from a2a.kanban import reader
from a2a.kanban.reader import DEFAULT_BOARD, BoardDatabase
from a2a.models import Project
from hermesbridge import hermes
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from hermesbridge.storage import config_cache
from tools.access.paths import PathAccess

MAX_ENTRIES_SEARCHED = 20_000
"""The search for the folders that bare names stand for looks at this many entries in each root."""


@dataclass(frozen=True)
class BoardRoute:
    board: str
    reason: str
    folder: str = ""
    """The folder that matched: the project's own, or one above it."""


def existing() -> dict[str, BoardDatabase]:
    return reader.boards_in(_home())


def create(slug: str) -> None:
    """Create a board through Hermes's own command, which may be repeated."""
    if not re.fullmatch(reader.SLUG, slug):
        raise BridgeError(
            "invalid_board", "A board's slug has up to 64 small letters, digits, - and _, and begins with neither sign."
        )
    done = hermes.run("kanban", "boards", "create", slug)
    if slug not in existing():
        printed = done.stderr.strip() or done.stdout.strip()
        said = clip(printed or "no reason given", 300)
        raise BridgeError(
            "hermes_failed",
            f"Hermes did not create board {slug} ({said}).",
            f"Try `hermes kanban boards create {slug}`.",
            status=503,
        )


def unblock(slug: str, card_id: str) -> bool:
    """Unblock a card through Hermes's own command. Tell whether it was still blocked."""
    board = existing().get(slug)
    card = board.card(card_id) if board else None
    if board is None or card is None:
        raise BridgeError("task_not_found", f"Board {slug} has no card {clip(card_id, 80)}.", status=404)
    if card.status != "blocked":
        return False
    done = hermes.run("kanban", "--board", slug, "unblock", "--", card.id)
    card = board.card(card_id)
    if done.returncode and card and card.status == "blocked":
        said = clip(done.stderr.strip() or done.stdout.strip() or "no reason given", 300)
        remedy = f"Try `hermes kanban --board {slug} unblock` with the card's id."
        raise BridgeError("hermes_failed", f"Hermes did not unblock the card ({said}).", remedy, status=503)
    return True


def route(project: str) -> BoardRoute:
    """Choose the board for a project, which is given by its real path."""
    return route_by(project, _mapped())


def route_by(project: str, mapped: Mapping[str, str]) -> BoardRoute:
    """`mapped` gives a board for real paths and bare names. The deepest match wins; at one depth, the path does."""
    boards = {_comparable(folder): board for folder, board in mapped.items()}
    for folder in (PurePath(project), *PurePath(project).parents):
        if board := boards.get(_comparable(str(folder))):
            return BoardRoute(board, f"The folder {folder} is mapped to it.", str(folder))
        if board := boards.get(_comparable(folder.name)):
            return BoardRoute(board, f"Folders named {folder.name} are mapped to it.", str(folder))
    return BoardRoute(
        DEFAULT_BOARD, "No mapping matches this folder. The owner can add one under Projects in the admin."
    )


def seen_by(caller: Caller, project: str = "") -> set[str]:
    """Give the slugs that a client may look at, existing or not. `project` is a real path that it has just named."""
    view, mapped = PathAccess(caller), _mapped()
    if view.has_all_roots:
        return {*existing(), *mapped.values()}
    folders = [folder for folder in mapped if os.path.isabs(folder)]
    if names := {_comparable(name) for name in mapped if not os.path.isabs(name)}:
        below = (path for root in view.roots for path in _folders_in(root.real))
        folders += [path for path in below if _comparable(os.path.basename(path)) in names]
    matched = route_by(project, mapped).folder if project else ""
    if matched:
        folders.append(matched)
    return {DEFAULT_BOARD, *(route_by(folder, mapped).board for folder in folders if _is_open(view, folder))}


def not_found(slug: str, seen: set[str]) -> BridgeError:
    """Give the error, which is the same for a board that is hidden as for one that does not exist."""
    names = clip(", ".join(sorted(seen)), 1000)
    return BridgeError("board_not_found", f"You have no board {clip(slug, 80)!r}.", f"Yours are: {names}.", status=404)


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", os.path.normcase(name))


def _home() -> Path:
    chosen = os.environ.get("HERMES_KANBAN_HOME", "").strip()
    return Path(chosen).expanduser() if chosen else hermes.root_home()


@config_cache.cached
def _projects() -> list[tuple[str, str]]:
    return list(Project.objects.values_list("folder", "board"))


def _mapped() -> dict[str, str]:
    return {os.path.realpath(folder) if os.path.isabs(folder) else folder: board for folder, board in _projects()}


def _is_open(view: PathAccess, folder: str) -> bool:
    try:
        view.locate(folder)
    except BridgeError:
        return False
    return True


def _folders_in(root: str) -> Iterator[str]:
    """List the folders, the shallowest first."""
    waiting, left = deque([root]), MAX_ENTRIES_SEARCHED
    while waiting:
        folder = waiting.popleft()
        yield folder
        if left and os.path.basename(folder) not in (".git", ".venv", "node_modules"):
            with suppress(OSError), os.scandir(folder) as scan:
                entries = list(islice(scan, left))
                left -= len(entries)
                waiting.extend(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
