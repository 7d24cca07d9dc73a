"""An A2A task is a chain of ledger tasks: one for the first message, and one for each answer to a question."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from a2a import wire
from a2a.ledger import intake, notifications, transitions
from a2a.ledger.holders import Holder
from a2a.ledger.intake import Submission
from a2a.ledger.states import FINAL, State
from a2a.models import ChainLink, Kind, Task
from a2a.wire import TaskState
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
    task, replayed = intake.submit(submission)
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
        notifications.announce(waiting.task)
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
    notifications.announce(chain.task)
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
