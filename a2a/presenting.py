"""A task as callers see it, by MCP and REST alike."""

from typing import Any

from a2a.ledger import news
from a2a.models import Task
from a2a.states import IN_FLIGHT, State

RESULT_PAGE_CHARACTERS = 24_000
PROGRESS_CHARACTERS = 2000
EVENTS_SHOWN = 20


def task_json(task: Task, result_offset: int = 0) -> dict[str, Any]:
    """The task must have been loaded with its conversation."""
    end = result_offset + RESULT_PAGE_CHARACTERS
    progress = news.progress_of(task) if task.state in IN_FLIGHT else None
    shown: dict[str, Any] = {
        "ok": task.state not in (State.FAILED, State.REJECTED),
        "bridge_task_id": task.public_id,
        "a2a_task_id": task.hermes_id or None,
        "conversation_key": task.conversation.key,
        "context_id": task.conversation.context_id,
        "profile": task.conversation.profile,
        "backend": task.backend or None,
        "state": task.state,
        "result": task.result[result_offset:end],
        "needs_input": task.state == State.INPUT_REQUIRED,
        "cancel_requested": task.cancel_requested,
        "progress": progress and {"tool": progress.tool or None, "text": progress.text[-PROGRESS_CHARACTERS:]},
        "usage": task.usage,
        "created_at": task.created_at.isoformat(),
        "updated_at": task.updated_at.isoformat(),
    }
    if end < len(task.result):
        shown["next_offset"] = end
    if task.error_code:
        shown["error"] = {"code": task.error_code, "message": task.error_message}
    return shown


def events_json(task: Task) -> list[dict[str, Any]]:
    """The latest of its timeline, oldest first."""
    latest = task.events.order_by("-id")[:EVENTS_SHOWN]
    return [{"at": e.at.isoformat(), "event": e.name, "detail": e.detail} for e in reversed(latest)]
