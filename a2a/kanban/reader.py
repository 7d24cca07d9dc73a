"""Reading a board's database. Hermes gives it no version, so its columns are checked."""

import json
import os
import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from a2a import hermes_db
from hermesbridge.errors import BridgeError

DEFAULT_BOARD = "default"
SLUG = r"[a-z0-9][a-z0-9_-]{0,63}"
Status = Literal["triage", "todo", "scheduled", "ready", "running", "blocked", "review", "done", "archived"]
STATUSES: tuple[str, ...] = get_args(Status)
MAX_TEXT_CHARACTERS = 100_000

_NEEDED = {
    "tasks": {"id", "title", "body", "assignee", "status", "created_at", "result"},
    "task_runs": {"id", "task_id", "summary"},
    "task_events": {"id", "task_id", "kind", "payload"},
}


def _text(expression: str, name: str) -> str:
    return f"substr(CAST(coalesce({expression}, '') AS TEXT), 1, {MAX_TEXT_CHARACTERS}) AS {name}"


_SUMMARY = "(SELECT summary FROM task_runs WHERE task_id = t.id AND summary != '' ORDER BY id DESC LIMIT 1), result"
# A card that waits on another goes back to todo, and one that keeps blocking goes to triage.
_LAST_HOLD = """(
    SELECT CASE WHEN kind IN ('unblocked', 'claimed', 'promoted') THEN NULL ELSE payload END FROM task_events
    WHERE task_id = t.id AND t.status IN ('blocked', 'scheduled', 'todo', 'triage') AND kind IN (
        'blocked', 'gave_up', 'dependency_wait', 'block_loop_detected', 'scheduled', 'unblocked', 'claimed', 'promoted'
    ) ORDER BY id DESC LIMIT 1
)"""
_COLUMNS = ", ".join(
    [
        *(_text(name, name) for name in ("id", "title", "body", "assignee", "status")),
        _text(_SUMMARY, "summary"),
        _text(_LAST_HOLD, "hold"),
        "coalesce(CAST(created_at AS INTEGER), 0) AS created_at",
    ]
)


@dataclass(frozen=True)
class Card:
    id: str
    board: str
    title: str
    body: str
    assignee: str
    status: str
    summary: str
    blocked_reason: str
    created_at: int


@dataclass(frozen=True)
class BoardDatabase:
    slug: str
    database: Path
    """Hermes makes it with the first card, so it may not exist."""

    def counts(self) -> dict[str, int]:
        with self._open() as database:
            rows = database.execute(f"SELECT {_text('status', 's')}, count(*) FROM tasks GROUP BY status")
            return dict(rows)

    def cards(self, status: str, limit: int) -> list[Card]:
        """List cards, the newest first. With no status, list all but the archived."""
        return self._select("status = ?" if status else "status != ?", [status or "archived"], limit)

    def card(self, card_id: str) -> Card | None:
        return next(iter(self._select("id = ?", [card_id], 1)), None)

    def cards_of(self, ids: Collection[str], mark: str, limit: int) -> list[Card]:
        """Those with one of these ids, or with the mark in their body."""
        return self._select(f"id IN ({', '.join('?' * len(ids))}) OR instr(body, ?)", [*ids, mark], limit)

    def _select(self, where: str, parameters: list[str], limit: int) -> list[Card]:
        with self._open() as database:
            query = f"SELECT {_COLUMNS} FROM tasks t WHERE {where} ORDER BY rowid DESC LIMIT ?"
            rows = [dict(row) for row in database.execute(query, [*parameters, limit])]
        return [Card(board=self.slug, blocked_reason=_reason(row.pop("hold")), **row) for row in rows]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            if self.database.exists():
                with hermes_db.read_only(self.database) as database:
                    if not _is_being_made(database):
                        self._check_schema(database)
                        yield database
                        return
            with _blank() as database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise BridgeError(
                "kanban_unreadable",
                f"Board {self.slug} cannot be read ({error}).",
                f"Try again; if it lasts, run `hermes kanban --board {self.slug} list` to see what Hermes says of it.",
                retryable=True,
                status=503,
            ) from None

    def _check_schema(self, database: sqlite3.Connection) -> None:
        for table, needed in _NEEDED.items():
            present = _columns(database, table)
            if missing := needed - present:
                lack = f"no {', '.join(sorted(missing))} in table {table}" if present else f"no table {table}"
                raise BridgeError(
                    "kanban_schema",
                    f"Board {self.slug} has an unfamiliar schema ({lack}).",
                    f"Update Hermes Bridge to match this Hermes; until then, use `hermes kanban --board {self.slug} "
                    "list`.",
                    status=503,
                )


def boards_in(home: Path) -> dict[str, BoardDatabase]:
    """Find a home's boards, by slug and with `default` first."""
    named = {
        folder.name: BoardDatabase(folder.name, folder / "kanban.db")
        for folder in sorted((home / "kanban" / "boards").glob("*"))
        if re.fullmatch(SLUG, folder.name)
        and folder.name != DEFAULT_BOARD
        and any(os.path.exists(folder / name) for name in ("kanban.db", "board.json"))
    }
    return {DEFAULT_BOARD: BoardDatabase(DEFAULT_BOARD, home / "kanban.db")} | named


def _is_being_made(database: sqlite3.Connection) -> bool:
    """Hermes makes a new board's tables one by one, and the table of cards first."""
    tables = {row["name"] for row in database.execute("SELECT name FROM sqlite_master")}
    if not tables:
        return True
    if _NEEDED.keys() <= tables or _NEEDED["tasks"] - _columns(database, "tasks"):
        return False
    return not database.execute("SELECT 1 FROM tasks").fetchone()


def _columns(database: sqlite3.Connection, table: str) -> set[str]:
    return {row["name"] for row in database.execute(f"PRAGMA table_info({table})")}


@contextmanager
def _blank() -> Iterator[sqlite3.Connection]:
    """Give what a board holds before its first card."""
    with closing(sqlite3.connect(":memory:")) as database:
        for table, columns in _NEEDED.items():
            database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        yield database


def _reason(payload: str) -> str:
    try:
        said = json.loads(payload)
    except (ValueError, RecursionError):
        return ""
    if not isinstance(said, dict):
        return ""
    reason = said.get("reason") or said.get("error")
    return str(reason or "")
