"""Hermes's own databases, opened read-only, and what its session store says of a turn, with its gateway up or down.

The store is only a supplement, so one that is missing or unfamiliar says nothing.
"""

import itertools
import json
import logging
import os
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from a2a.hermes_markers import NUDGES, SUMMARIES, as_submitted
from hermesbridge import hermes
from hermesbridge.lib.nested import dig
from hermesbridge.lib.text import clip, digest

logger = logging.getLogger(__name__)

BUSY_SECONDS = 5
MAX_STEPS = 300
_MAX_SESSIONS = 50
_MAX_ROWS = 20
_ROW_CHARACTERS = 200_000
_ROWS_BEFORE_A_SUMMARY = 20
"""A compression keeps the first few rows of a session, and then its summary."""
COMPRESSED = "Hermes shortens its memory of the conversation, and goes on."
LOST_IN_COMPRESSION = "Hermes shortens its memory of the conversation. Any later steps of this task cannot be shown."
# Compressing a long session goes on in a child of it, and so does a subagent.
_CARDS_CREATED = """
WITH RECURSIVE family(id) AS (SELECT ? UNION SELECT s.id FROM sessions s JOIN family f ON s.parent_session_id = f.id)
SELECT substr(content, 1, 2000) FROM messages
WHERE session_id IN family AND role = 'tool' AND tool_name = 'kanban_create' ORDER BY id DESC LIMIT ?
"""
_FIRST_PROMPTS = """
SELECT id, (SELECT content FROM messages WHERE session_id = s.id AND role = 'user' ORDER BY id LIMIT 1)
FROM sessions s WHERE started_at >= ? AND parent_session_id IS NULL ORDER BY started_at LIMIT ?
"""
_LATEST_STEPS = """
SELECT role, substr(content, 1, 500), tool_name FROM messages
WHERE session_id = ? AND role IN ('assistant', 'tool') AND content != '' ORDER BY id DESC LIMIT ?
"""
_PROMPTS_AFTER = """
WITH RECURSIVE family(id) AS (SELECT ? UNION SELECT s.id FROM sessions s JOIN family f ON s.parent_session_id = f.id)
SELECT id, session_id, content FROM messages WHERE session_id IN family AND role = 'user' AND id > ? ORDER BY id LIMIT ?
"""
_PROMPTS_SINCE = """
SELECT id, session_id, content FROM messages
WHERE id > (SELECT max(id) - 20000 FROM messages) AND role = 'user' AND timestamp >= ? ORDER BY id LIMIT ?
"""
_ROWS_AFTER = """
WITH RECURSIVE successors(id) AS (
    SELECT ? UNION SELECT child.id FROM successors JOIN sessions parent USING (id)
    JOIN sessions child ON child.parent_session_id = parent.id
    WHERE parent.end_reason = 'compression' AND child.source IS NOT 'tool'
    AND NOT instr(coalesce(child.model_config, ''), '"_delegate_from"')
    AND NOT instr(coalesce(child.model_config, ''), '"_branched_from"')
)
SELECT role, substr(coalesce(content, ''), 1, ?), tool_call_id, tool_calls FROM messages
WHERE id IN (SELECT id FROM messages WHERE session_id IN successors AND id > ?) ORDER BY id
"""


class _Row(NamedTuple):
    role: str
    text: str
    call_id: str | None = None
    calls: str | None = None

    @property
    def is_summary(self) -> bool:
        return self.role != "tool" and self.text.startswith(SUMMARIES)

    @property
    def is_prompt(self) -> bool:
        return self.role == "user" and not self.text.startswith(NUDGES)

    def is_copy_of(self, other: "_Row") -> bool:
        """The copy of a tool's result may be shortened."""
        if other.role == "tool":
            return self.call_id == other.call_id
        return (self.role, self.text) == (other.role, other.text)


@dataclass
class TranscriptLine:
    number: int
    role: str
    """It is `assistant`, `call`, `compression`, or `user` for a correction or a nudge of Hermes's own."""
    tool: str
    text: str
    result: str = ""
    """What a call's tool answered, once it has."""


@dataclass(frozen=True)
class Transcript:
    """One turn: its prompt, and the latest `MAX_STEPS` of its steps, or of those `before` a number."""

    prompt: str
    steps: list[TranscriptLine]


@contextmanager
def read_only(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=BUSY_SECONDS)) as database:
        database.text_factory = lambda raw: raw.decode(errors="replace")
        database.row_factory = sqlite3.Row
        yield database


def turn_after(profile_home: Path, session_id: str, mark: int, prompt_hash: str, before: int = 0) -> Transcript | None:
    """Read the first turn with this prompt that a session has after the row `mark`."""
    return _turn(profile_home, prompt_hash, _PROMPTS_AFTER, [session_id, mark, _MAX_SESSIONS], before)


def turn_since(prompt_hash: str, since: datetime, before: int = 0) -> Transcript | None:
    """Read the first turn with this prompt that began since then, in a session whose id is not known."""
    for home in hermes.profiles().values():
        if turn := _turn(home, prompt_hash, _PROMPTS_SINCE, [since.timestamp(), _MAX_SESSIONS], before):
            return turn
    return None


def cards_created(profile_home: Path, session_id: str, limit: int) -> set[str]:
    """Find the ids that `kanban_create` returned in a session."""
    ids = set()
    with _unless_unreadable(profile_home), read_only(profile_home / "state.db") as database:
        for (content,) in database.execute(_CARDS_CREATED, [session_id, limit]):
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                ids.add(str(json.JSONDecoder().raw_decode(content)[0]["task_id"]))
    return ids


def latest_steps(prompt_hash: str, since: datetime) -> str:
    """Tell what the session that began with this prompt has done lately, or nothing unless exactly one did."""
    found = []
    for profile_home in hermes.profiles().values():
        with _unless_unreadable(profile_home), read_only(profile_home / "state.db") as database:
            for session, prompt in database.execute(_FIRST_PROMPTS, [since.timestamp(), _MAX_SESSIONS]).fetchall():
                if digest(str(prompt)) == prompt_hash:
                    found.append(database.execute(_LATEST_STEPS, [session, _MAX_ROWS]).fetchall())
    steps = reversed(found[0]) if len(found) == 1 else ()
    return "\n".join(f"[{tool}] {text}" if role == "tool" else str(text) for role, text, tool in steps)


def _turn(
    profile_home: Path, prompt_hash: str, query: str, parameters: Sequence[object], before: int
) -> Transcript | None:
    with _unless_unreadable(profile_home), read_only(profile_home / "state.db") as database:
        for row_id, session, content in database.execute(query, parameters).fetchall():
            prompt = as_submitted(str(content))
            if digest(prompt) == prompt_hash:
                later = database.execute(_ROWS_AFTER, [session, _ROW_CHARACTERS, row_id])
                rows = (_Row(role, str(text), *of_calls) for role, text, *of_calls in later)
                lines = _lines(_of_one_turn(_Row("user", str(content)[:_ROW_CHARACTERS]), rows))
                return Transcript(prompt, _latest(lines, before))
    return None


def _of_one_turn(prompt: _Row, rows: Iterator[_Row]) -> Iterator[_Row]:
    """Give the rows that follow a prompt, up to the next turn.

    When Hermes compresses in the middle of a turn, it writes the session anew, in place or in a successor: the first
    rows, a summary, and the latest rows. The turn goes on after the copy of its last row.
    """
    last = prompt
    for row in rows:
        if not row.is_prompt and not row.is_summary:
            yield row
            last = row
            continue
        if last.role == "assistant":
            return
        opening = itertools.chain([row], itertools.islice(rows, _ROWS_BEFORE_A_SUMMARY))
        if not any(each.is_summary for each in opening):
            return
        if not any(each.is_copy_of(last) for each in rows):
            yield _Row("compression", LOST_IN_COMPRESSION)
            return
        yield _Row("compression", COMPRESSED)


def _lines(rows: Iterable[_Row]) -> Iterator[TranscriptLine]:
    """A call is given at once, and gets its result when a later row is read."""
    numbers = itertools.count(1)
    unanswered: dict[str | None, TranscriptLine] = {}
    for role, text, call_id, calls in rows:
        if role == "tool" and call_id in unanswered:
            unanswered.pop(call_id).result = text
        elif text:
            yield TranscriptLine(next(numbers), role, "", text)
        with suppress(ValueError, TypeError, RecursionError):
            for call in json.loads(calls or "[]"):
                name, arguments = (str(dig(call, "function", key) or "") for key in ("name", "arguments"))
                line = TranscriptLine(next(numbers), "call", clip(name, 100), clip(arguments, _ROW_CHARACTERS))
                unanswered[str(dig(call, "id"))] = line
                yield line


def _latest(lines: Iterable[TranscriptLine], before: int) -> list[TranscriptLine]:
    return list(deque((line for line in lines if not before or line.number < before), MAX_STEPS))


@contextmanager
def _unless_unreadable(profile_home: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if os.path.exists(profile_home / "state.db"):  # A profile has none before its first session.
            logger.info("The session store in %s was passed over: %s", profile_home, error)
