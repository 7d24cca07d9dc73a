"""What Hermes's session store says of a turn, read with its gateway up or down.

All of it is a supplement, so a store that is missing or unfamiliar says nothing.
"""

import json
import sqlite3
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from a2a.hermes_output import read_only_db
from hermesbridge import hermes
from hermesbridge.lib.text import digest

_MAX_SESSIONS = 50
_MAX_ROWS = 20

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


def cards_created(profile_home: Path, session_id: str, limit: int) -> set[str]:
    """The ids that `kanban_create` returned in a session."""
    ids = set()
    with suppress(sqlite3.Error), read_only_db.read_only(profile_home / "state.db") as database:
        for (content,) in database.execute(_CARDS_CREATED, [session_id, limit]):
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                ids.add(str(json.JSONDecoder().raw_decode(content)[0]["task_id"]))
    return ids


def latest_steps(prompt_hash: str, since: datetime) -> str:
    """What the session that began with this prompt has said and done lately. Empty unless exactly one did."""
    found = []
    for profile_home in hermes.profiles().values():
        with suppress(sqlite3.Error), read_only_db.read_only(profile_home / "state.db") as database:
            for session, prompt in database.execute(_FIRST_PROMPTS, [since.timestamp(), _MAX_SESSIONS]).fetchall():
                if digest(str(prompt)) == prompt_hash:
                    found.append(database.execute(_LATEST_STEPS, [session, _MAX_ROWS]).fetchall())
    steps = reversed(found[0]) if len(found) == 1 else ()
    return "\n".join(f"[{tool}] {text}" if role == "tool" else str(text) for role, text, tool in steps)
