"""Which of the agent's contexts a task goes to.

Hermes gives a reply to the oldest task that waits in its context. After a cancel or a timeout the old turn runs on
unseen, and nothing tells when it ends, so only a new context keeps its reply from completing the next task.

Reading the file in which Hermes's A2A plugin logs a context.

Looking for what became of a turn: by id, then in the context's list, then in the conversation file.
"""

import json
import os
from collections import deque
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from django.db import transaction
from django.db.models import Q

from a2a.backend_base import Evidence
from a2a.ledger import transitions
from a2a.ledger.states import Outcome, State
from a2a.models import Task, delegation_settings
from a2a.protocol import wire
from a2a.protocol.client import replies, rpc
from a2a.protocol.client.replies import AgentReply
from hermesbridge import hermes
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import digest

_MAY_STILL_REPLY = Q(state=State.OUTCOME_UNKNOWN) | Q(state=State.CANCELED, computation_stopped=False)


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


def ids_of_others(task: Task) -> set[str] | None:
    """Give the agent's ids for the conversation's other turns. None if retention has deleted any of them."""
    others = list(task.conversation.tasks.exclude(pk=task.pk).values_list("hermes_id", flat=True))
    return None if len(others) + 1 < task.conversation.turn_count else set(others)


def is_only_unresolved(task: Task) -> bool:
    return not task.conversation.tasks.filter(state=State.OUTCOME_UNKNOWN).exclude(pk=task.pk).exists()


def note_id(task: Task, hermes_id: str) -> None:
    """Keep an id that recovery found, or a later search could take that turn for another task's."""
    Task.objects.filter(pk=task.pk, hermes_id="").update(hermes_id=hermes_id)
    task.hermes_id = hermes_id


def _first_task(task: Task) -> int:
    restarts = task.conversation.context_restarts.filter(first_task__lte=task.pk)
    return max(restarts.values_list("first_task", flat=True), default=0)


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


NOTES = "\n\n[Notes from Hermes Bridge]\n"
"""A2A has no system prompt, so a task's instructions follow its prompt, after this."""

_given_up: deque[int] = deque(maxlen=1000)
"""Tasks that the agent has failed or forgotten. Asking again would only use up its rate limit."""


def file_of(context_id: str) -> Path:
    chosen = os.path.expanduser(delegation_settings().hermes_a2a_conversation_dir)
    return hermes.home() / (chosen or "a2a_conversations") / f"{context_id}.jsonl"


async def look(task: Task) -> Evidence:
    context_id = await pools.database(of, task)
    path = file_of(context_id)
    nothing = Evidence(active_at=await pools.quick(grown_at, path))
    if not task.hermes_id and not await pools.database(is_only_unresolved, task):
        return nothing
    problem = None
    try:
        if task.pk not in _given_up and (found := await _from_agent(task, context_id)):
            return replace(found, active_at=nothing.active_at)
    except BridgeError as error:
        problem = error
        if error.code == "a2a_task_not_found":
            _given_up.append(task.pk)
    if outcome := await _read(task, path):
        return replace(nothing, outcome=replace(outcome, source="conversation_store"))
    if problem and not nothing.active_at:
        raise problem
    return nothing


async def _from_agent(task: Task, context_id: str) -> Evidence | None:
    source = "hermes_task" if task.hermes_id else "a2a_list"
    reply = await _ask(task, context_id)
    if reply is None:
        return None
    await pools.database(note_id, task, reply.task_id)
    outcome = reply.outcome()
    if outcome is None:
        return Evidence(running=True)
    if outcome.state != State.OUTCOME_UNKNOWN:
        return Evidence(replace(outcome, source=source))
    if reply.is_over:
        _given_up.append(task.pk)
    return None


async def _ask(task: Task, context_id: str) -> AgentReply | None:
    address = await rpc.locate(task.conversation.profile)
    rpc.spend_look()
    if task.hermes_id:
        return AgentReply.of(await rpc.call(address, "GetTask", {"id": task.hermes_id, "historyLength": 0}, wire.Task))
    known = await pools.database(ids_of_others, task)
    if known is None:
        return None
    wanted = {"contextId": context_id, "pageSize": 100, "historyLength": 0, "includeArtifacts": True}
    page = await rpc.call(address, "ListTasks", wanted, wire.TaskPage)
    strangers = [found for found in page.tasks if found.context_id == context_id and found.id not in known]
    return AgentReply.of(strangers[0]) if len(strangers) == 1 and not page.next_page_token else None


async def _read(task: Task, path: Path) -> Outcome | None:
    if task.transcript_mark is None:
        return None
    turns = await pools.slow(turns_after, path, task.transcript_mark)
    if task.hermes_id:
        matching = [turn for turn in turns if turn.task_id == task.hermes_id]
    else:
        matching = [t for t in turns if task.prompt_hash in (digest(t.prompt), digest(t.prompt.rpartition(NOTES)[0]))]
    if len(matching) != 1 or (ending := matching[0].ending) is None:
        return None
    await pools.database(note_id, task, matching[0].task_id)
    if ending.strip().startswith(replies.FAILED):
        return replies.failure(ending)
    # Another profile runs as a subprocess, whose error output could pass for a reply.
    if replies.could_be_one(ending.strip()) or task.conversation.profile != "default":
        return None
    return replies.answered(ending)
