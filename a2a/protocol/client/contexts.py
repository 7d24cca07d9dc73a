"""The agent's contexts: which one a task goes to, and the file in which Hermes's A2A plugin logs each.

Hermes gives a reply to the oldest task that waits in its context. After a cancel or a timeout the old turn runs on
unseen, and nothing tells when it ends, so only a new context keeps its reply from completing the next task.
"""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from django.db import transaction
from django.db.models import Q

from a2a.ledger import transitions
from a2a.ledger.states import State
from a2a.models import Task, delegation_settings
from hermesbridge import hermes

_MAY_STILL_REPLY = Q(state=State.OUTCOME_UNKNOWN) | Q(state=State.CANCELED, computation_stopped=False)
MAX_BYTES = 16 * 1024 * 1024


@dataclass
class LoggedTurn:
    task_id: str
    prompt: str
    ending: str | None = None
    """A reply, a question or a placeholder: every ending is logged alike."""


def of(task: Task) -> str:
    first = _first_task(task)
    return f"{task.conversation.session_id}-{first}" if first else task.conversation.session_id


@transaction.atomic
def choose(task: Task) -> str:
    """Choose the agent's context for a task that is about to be sent."""
    if task.conversation.tasks.filter(_MAY_STILL_REPLY, pk__gte=_first_task(task), pk__lt=task.pk).exists():
        task.conversation.context_restarts.create(first_task=task.pk)
        detail = "An earlier turn may still reply, so this one goes to a new Hermes context, without the history."
        transitions.note(task, "context_restarted", detail)
    return of(task)


def log_of(context_id: str) -> Path:
    chosen = os.path.expanduser(delegation_settings().hermes_a2a_conversation_dir)
    return hermes.home() / (chosen or "a2a_conversations") / f"{context_id}.jsonl"


def end_of_log(path: Path) -> int | None:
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
    if len(data) > MAX_BYTES:
        return []
    turns: dict[str, LoggedTurn] = {}
    for line in data.split(b"\n"):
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


def _first_task(task: Task) -> int:
    restarts = task.conversation.context_restarts.filter(first_task__lte=task.pk)
    return max(restarts.values_list("first_task", flat=True), default=0)
