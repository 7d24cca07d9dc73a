"""Chains: storing and finding them, and showing them in A2A's terms.

An A2A task is a chain of ledger tasks: one for the first message, and one for each answer to a question.
"""

import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from a2a import task_json
from a2a.ledger import events, submit, transitions
from a2a.ledger.conversations import Holder
from a2a.ledger.states import FINAL, State
from a2a.ledger.submit import Submission
from a2a.models import ChainLink, Kind, Task
from a2a.protocol import wire
from a2a.protocol.wire import TaskState
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip

MAX_HISTORY_MESSAGES = 100
MAX_HISTORY_CHARACTERS = 2_000_000
MAX_PAGE_CHARACTERS = 4_000_000
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_STATES = {
    State.QUEUED: TaskState.SUBMITTED,
    State.SUBMITTED: TaskState.SUBMITTED,
    State.WORKING: TaskState.WORKING,
    # Not FAILED, which invites a resend and could never become COMPLETED when evidence turns up.
    State.OUTCOME_UNKNOWN: TaskState.UNSPECIFIED,
    State.INPUT_REQUIRED: TaskState.INPUT_REQUIRED,
    State.COMPLETED: TaskState.COMPLETED,
    State.FAILED: TaskState.FAILED,
    State.CANCELED: TaskState.CANCELED,
    State.REJECTED: TaskState.REJECTED,
}


@dataclass(frozen=True)
class Chain:
    id: str
    task: Task
    """The latest, with its conversation."""
    state: TaskState
    said: list[tuple[str, str]]
    """Hermes's latest messages, oldest first, each after the id of its task."""


def find(holder: Holder, chain_id: str) -> Chain:
    """Another holder's chain looks like one that does not exist."""
    link = _latest_links().filter(chain_id=chain_id).first()
    if link is None or link.task.holder != holder.name:
        cause = f"You have no task {clip(chain_id, 80)!r}."
        raise BridgeError("task_not_found", cause, "ListTasks shows yours.", status=404)
    return _chain(link)


@transaction.atomic
def extend(submission: Submission, chain_id: str) -> Chain:
    """Begin a chain, or with an id answer its question. A repeat of an idempotency key gives the first one's chain."""
    waiting = find(submission.holder, chain_id) if chain_id else None
    task, replayed = submit.submit(submission)
    if replayed:
        first = task.chain_link.chain_id
        if chain_id != ("" if first == task.public_id else first):
            raise BridgeError(
                "idempotency_conflict",
                f"That Idempotency-Key belongs to a message of task {first}.",
                "Use a new key for a new message.",
                status=409,
            )
        return find(submission.holder, first)
    if waiting:
        if waiting.state != TaskState.INPUT_REQUIRED:
            raise BridgeError(
                "unsupported_operation",
                f"This task is {waiting.state} and takes no message.",
                "Send it with the contextId and no taskId.",
            )
        ChainLink.objects.filter(chain_id=chain_id).update(latest=False)
        events.announce(waiting.task)
    return _chain(ChainLink.objects.create(task=task, chain_id=chain_id or task.public_id))


@transaction.atomic
def withdraw(holder: Holder, chain_id: str) -> Chain:
    """Cancel a chain if it waits for an answer. The ledger's task is final by then, so only the chain changes."""
    chain = find(holder, chain_id)
    if chain.state != TaskState.INPUT_REQUIRED:
        return chain
    ChainLink.objects.filter(task=chain.task).update(withdrawn=True)
    Task.objects.filter(pk=chain.task.pk).update(updated_at=timezone.now())
    transitions.note(chain.task, "question_withdrawn", "The A2A caller cancelled instead of answering.")
    events.announce(chain.task)
    return find(holder, chain_id)


def page(holder: Holder, asked: wire.ListRequest) -> tuple[list[Chain], str, int]:
    """Give the chains, the latest changed first; the token for the next page; and how many match in all."""
    tasks = _matching(holder, asked).order_by("-updated_at", "-id")
    rest = tasks.filter(_after(asked.page_token)) if asked.page_token else tasks
    # Only the keys are sorted: with whole rows, SQLite would sort every result's text too.
    keys = list(rest.values_list("pk", flat=True)[: asked.page_size + 1])
    found: list[Chain] = []
    size = 0
    for key in keys:
        if len(found) == asked.page_size or size > MAX_PAGE_CHARACTERS:
            last = found[-1].task
            return found, f"{(last.updated_at - _EPOCH) // _TICK}-{last.pk}", tasks.count()
        if link := _latest_links().filter(pk=key).first():
            found.append(_chain(link))
            size += sum(len(text) for _, text in found[-1].said)
    return found, "", tasks.count()


def wire_task(chain: Chain, history_length: int | None = None, *, with_artifacts: bool = True) -> wire.Task:
    shown = wire.Task(
        id=chain.id, context_id=chain.task.conversation.context_id, status=status(chain), metadata=metadata(chain)
    )
    text = reply(chain) if with_artifacts else ""
    if text:
        shown.artifacts = [artifact(text)]
    said = chain.said
    if history_length is not None:
        said = said[max(len(said) - history_length, 0) :]
    if said:
        shown.history = [_message(chain, message_id, text) for message_id, text in said]
    return shown


def reply(chain: Chain) -> str:
    """Give the result, or the text so far."""
    if chain.state == TaskState.COMPLETED:
        return chain.task.result
    progress = events.progress_of(chain.task)
    if progress and chain.state == TaskState.WORKING:
        return progress.text
    return ""


def artifact(text: str) -> wire.Artifact:
    return wire.Artifact(artifact_id="reply", parts=[wire.Part(text=text)])


def status(chain: Chain) -> wire.Status:
    shown = wire.Status(state=chain.state, timestamp=chain.task.updated_at)
    if chain.state == TaskState.INPUT_REQUIRED:
        shown.message = _message(chain, chain.task.public_id, chain.task.result)
    elif note := _note(chain):
        shown.message = _message(chain, f"{chain.task.public_id}-{zlib.crc32(note.encode()):08x}", note)
    return shown


def metadata(chain: Chain) -> dict[str, Any]:
    shown: dict[str, Any] = {"bridgeTaskId": chain.task.public_id, "bridgeState": chain.task.state}
    return shown | ({"errorCode": chain.task.error_code} if chain.task.error_code else {})


def _latest_links() -> QuerySet[ChainLink]:
    return ChainLink.objects.filter(latest=True).select_related("task__conversation")


def _matching(holder: Holder, asked: wire.ListRequest) -> QuerySet[Task]:
    """Give the latest task of each chain. Links only name the few exceptions, since a join would read every one."""
    superseded, withdrawn = (ChainLink.objects.filter(q).values("task") for q in (Q(latest=False), Q(withdrawn=True)))
    whose = Q(holder=holder.name)
    if asked.context_id:
        whose = Q(conversation__holder=holder.name, conversation__context_id=asked.context_id)
    tasks = Task.objects.filter(whose, kind=Kind.A2A).exclude(pk__in=superseded)
    if asked.status_timestamp_after:
        # An offset can carry a time at either end of the calendar past what UTC can hold.
        moment = min(max(asked.status_timestamp_after, _EPOCH), _EPOCH.replace(year=9999))
        tasks = tasks.filter(updated_at__gte=moment)
    if asked.status == TaskState.UNSPECIFIED:
        return tasks
    in_state = Q(state__in=[ours for ours, theirs in _STATES.items() if theirs == asked.status])
    if asked.status == TaskState.CANCELED:
        return tasks.filter(in_state | Q(pk__in=withdrawn))
    return tasks.filter(in_state).exclude(pk__in=withdrawn)


def _after(token: str) -> Q:
    try:
        ticks, row = map(int, token.split("-"))
        moment = _EPOCH + ticks * _TICK
    except (ValueError, OverflowError):
        raise BridgeError("invalid_params", "That pageToken is not one that ListTasks gave.", "Leave it out.") from None
    return Q(updated_at__lte=moment) & (Q(updated_at__lt=moment) | Q(pk__lt=row))


def _chain(link: ChainLink) -> Chain:
    task, said, size = link.task, [], 0
    # Up to this task, and not by its row: it may have moved on since it was read.
    earlier = Task.objects.filter(chain_link__chain_id=link.chain_id, pk__lt=task.pk).order_by("-id")
    if task.state in FINAL and task.result:
        said, size = [(task.public_id, task.result)], len(task.result)
    if link.chain_id != task.public_id:
        for task_id, text in earlier.exclude(result="").values_list("public_id", "result").iterator(10):
            size += len(text)
            if len(said) == MAX_HISTORY_MESSAGES or size > MAX_HISTORY_CHARACTERS:
                break
            said.insert(0, (task_id, text))
    return Chain(link.chain_id, task, TaskState.CANCELED if link.withdrawn else _STATES[State(task.state)], said)


def _note(chain: Chain) -> str:
    latest = chain.task
    if chain.state == TaskState.UNSPECIFIED:
        return f"The outcome is unknown. {latest.error_message}"
    if chain.state == TaskState.COMPLETED:
        warnings = []
        if latest.result_source in transitions.TRANSCRIPTS:
            warnings.append(task_json.RECOVERY_WARNING)
        if latest.refused_approvals:
            warnings.append(task_json.REFUSAL_WARNING)
        return " ".join(warnings)
    if chain.state == TaskState.CANCELED:
        certain = latest.computation_stopped or latest.state == State.INPUT_REQUIRED
        return "" if certain else "Hermes did not confirm that it stopped."
    is_held_up = latest.state == State.QUEUED and latest.waiting_for
    if is_held_up and not latest.error_message:
        return f"It waits for: {latest.waiting_for}"
    if chain.state != TaskState.WORKING:
        return latest.error_message
    if latest.cancel_requested:
        return "Hermes is being stopped."
    if latest.approval:
        return "Hermes waits for its owner to approve a command."
    progress = events.progress_of(latest)
    if progress and progress.tool:
        return f"Using {progress.tool}."
    return ""


def _message(chain: Chain, message_id: str, text: str) -> wire.Message:
    return wire.Message(
        message_id=message_id,
        context_id=chain.task.conversation.context_id,
        task_id=chain.id,
        role="ROLE_AGENT",
        parts=[wire.Part(text=text)],
    )
