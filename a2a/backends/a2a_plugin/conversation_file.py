"""Reading the file in which Hermes's A2A plugin logs a context."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

MAX_BYTES = 16 * 1024 * 1024


@dataclass
class LoggedTurn:
    task_id: str
    prompt: str
    ending: str | None = None
    """A reply, a question or a placeholder: every ending is logged alike."""


def end(path: Path) -> int | None:
    """Say where the next line will begin. None if that cannot be told."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
    except (OSError, ValueError):
        return None


def grown_at(path: Path) -> datetime | None:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    except (OSError, ValueError):
        return None


def turns_after(path: Path, mark: int) -> list[LoggedTurn]:
    """Give the turns that began after the mark; none if they cannot all be read."""
    try:
        with path.open("rb") as file:
            file.seek(mark)
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError):
        return []
    turns: dict[str, LoggedTurn] = {}
    for line in data.split(b"\n") if len(data) <= MAX_BYTES else []:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        match row:
            case {"role": "user", "task_id": str(task_id), "text": str(text)} if 0 < len(task_id) <= 256:
                turns.setdefault(task_id, LoggedTurn(task_id, text))
            case {"role": "agent", "task_id": str(task_id), "text": str(text)} if task_id in turns:
                turns[task_id].ending = text
    return list(turns.values())
