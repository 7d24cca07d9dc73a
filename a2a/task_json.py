"""Tasks and conversations in JSON, as callers see them by MCP and REST alike."""

from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet

from a2a import grants
from a2a.ledger import events, queries, transitions
from a2a.ledger.states import IN_FLIGHT, NEVER_TAKEN, TRANSITIONS, State
from a2a.models import Conversation, Task, delegation_settings
from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network, program
from hermesbridge.lib.text import clip

RESULT_PAGE_CHARACTERS = 24_000
LISTED_RESULT_CHARACTERS = 1000
PROGRESS_CHARACTERS = 2000
EVENTS_SHOWN = 20
LISTED_ITEMS = 3
REFUSAL_WARNING = "Hermes was not allowed to run some commands or tools, so its result may be incomplete."
PROJECT_WARNING = (
    "Hermes was told the project in words only, so its tools started in its usual folder. Starting them in the project "
    "takes the gateway API and the bridge's plugin. "
    f"The owner can run `{program.NAME} connect hermes`, then restart the gateway."
)
ELSEWHERE_WARNING = (
    "Hermes's terminal is a container or another machine, so Hermes was told the project in words only. What it "
    "changes there is not seen, and cannot be undone."
)
RECOVERY_WARNING = (
    "This was read from Hermes's transcript, which records what was said and not how the turn ended. "
    "Check the result before relying on it."
)


def task_json(task: Task, result_offset: int = 0, page: int = RESULT_PAGE_CHARACTERS) -> dict[str, Any]:
    """Give a task as its client sees it. The task must have been loaded with its conversation."""
    end = result_offset + page
    progress = events.progress_of(task) if task.state in IN_FLIGHT else None
    shown: dict[str, Any] = {
        "ok": task.state not in (State.FAILED, State.REJECTED),
        "task_id": task.public_id,
        "bridge_task_id": task.public_id,
        "title": task.title or None,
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
        "project_path": task.project_path or None,
        "steps": steps_json(task),
        **change_json(task),
        "usage": task.usage,
        "created_at": task.created_at.isoformat(),
        "updated_at": task.updated_at.isoformat(),
    }
    if task.state == State.QUEUED:
        shown["waiting_for"] = task.waiting_for or "Nothing: it is being sent."
    if task.project_entered is False:
        shown["project_warning"] = ELSEWHERE_WARNING if hermes.terminal_elsewhere() else PROJECT_WARNING
    if task.refused_approvals:
        shown |= {"refused_approvals": task.refused_approvals, "refusal_warning": REFUSAL_WARNING}
    if task.attachments:
        shown["attachments"] = task.attachments
    if task.corrections:
        shown["corrections"] = [{key: each[key] for key in each if key != "digest"} for each in task.corrections]
    if end < len(task.result):
        shown["next_offset"] = end
    if task.error_code:
        shown["error"] = {"code": task.error_code, "message": task.error_message}
        shown["retryable"] = _never_taken(task)
        if shown["retryable"] and task.idempotency_key:
            shown["error"]["message"] += " Then send it under a new idempotency_key: this one replays the failure."
    if approval := approval_json(task):
        shown["approval"] = approval
    if task.state == State.CANCELED:
        shown["computation_stopped"] = task.computation_stopped or "unknown"
    if task.result_source:
        shown["recovery_strategy"] = task.result_source
    if task.result_source in transitions.TRANSCRIPTS:
        shown["recovery_warning"] = RECOVERY_WARNING
    return shown


def tasks_json(tasks: QuerySet[Task], limit: int) -> list[dict[str, Any]]:
    """List the newest first, each with the start of its result and only a few of its steps and files."""
    newest = queries.newest(tasks, limit, LISTED_RESULT_CHARACTERS + 1)
    return [_abridged(task_json(task, page=LISTED_RESULT_CHARACTERS)) for task in newest]


def steps_json(task: Task) -> list[dict[str, str]]:
    """List a task's steps. A step whose end was never heard does not count as running once its task has stopped."""
    states = {} if task.state in IN_FLIGHT else {"running": "unknown"}
    return [
        {"tool": step["tool"], "preview": step["preview"], "state": states.get(step["state"], step["state"])}
        for step in task.steps
    ]


def change_json(task: Task) -> dict[str, Any]:
    """Describe what a task changed."""
    shown = {"files": task.files, "change_id": str(task.change_id) if task.change_id else None}
    return shown | ({"files_note": task.files_note} if task.files_note else {})


def approval_json(task: Task) -> dict[str, Any] | None:
    """Describe what Hermes waits to have approved, and whether its client's yes would be passed on now."""
    if not task.approval:
        return None
    return {**task.approval, "can_approve": _can_approve(task, task.approval)}


def context_json(conversation: Conversation) -> dict[str, Any]:
    """Give a conversation as its client sees it. The conversation must have come from `conversations.named`."""
    return {
        "context_id": conversation.context_id,
        "conversation_key": conversation.key,
        "profile": conversation.profile,
        "project_path": conversation.project_path or None,
        "backend": conversation.backend or None,
        "endpoint": endpoint_of(conversation.backend),
        "tenant": None,
        "status": conversation.status,
        "turn_count": conversation.turn_count,
        "last_task_id": getattr(conversation, "last_task_id", None),
        "created_at": conversation.created_at.isoformat(),
        "updated_at": conversation.updated_at.isoformat(),
    }


def events_json(task: Task) -> list[dict[str, Any]]:
    """List the latest of its timeline, oldest first."""
    latest = task.events.order_by("-id")[:EVENTS_SHOWN]
    return [
        {
            "event_type": event.name,
            "state": event.name if event.name in TRANSITIONS else None,
            "message": clip(event.detail, transitions.DETAIL_CHARACTERS),
            "created_at": event.at.isoformat(),
        }
        for event in reversed(latest)
    ]


def endpoint_of(backend: str) -> str | None:
    if backend == "a2a":
        return network.origin_of(delegation_settings().hermes_a2a_url)
    if backend != "runs":
        return None
    try:
        return hermes.gateway().url
    except BridgeError:
        return None


def _can_approve(task: Task, approval: dict[str, Any]) -> bool:
    if task.cancel_requested or queries.is_the_bridges(approval):
        return False
    if not grants.may_approve(task.conversation.client_id):
        return False
    deadline = approval["approve_by"]
    return deadline is not None and datetime.now(UTC) < datetime.fromisoformat(deadline)


def _abridged(shown: dict[str, Any]) -> dict[str, Any]:
    if len(shown["files"]) > LISTED_ITEMS:
        shown["files_note"] = "These are only the first files. hermes_task_get gives more."
    if "corrections" in shown:
        shown["corrections"] = [{"state": each["state"]} for each in shown["corrections"]]
    return shown | {"steps": shown["steps"][-LISTED_ITEMS:], "files": shown["files"][:LISTED_ITEMS]}


def _never_taken(task: Task) -> bool:
    waited_in_vain = task.error_code in NEVER_TAKEN and not task.hermes_id
    return task.state == State.FAILED and waited_in_vain
