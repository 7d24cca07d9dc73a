"""Recording a new task, in the conversation that it belongs to."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from a2a.ledger import attachments, conversations, events, kinds, queue
from a2a.ledger.attachments import Attachment, StagedFiles
from a2a.ledger.conversations import Holder
from a2a.ledger.states import State
from a2a.models import Conversation, Kind, RepeatKey, Task
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import digest
from hermesbridge.models import bridge_settings

T = TypeVar("T")
MAX_MESSAGE_CHARACTERS = 32_768
"""The longest message that a client may send. Each edge refuses a longer one in its own words."""
MAX_QUEUED = 200
"""Each holder may have this many queued, so that one that floods the queue shuts out no other."""


@dataclass(frozen=True)
class Submission:
    holder: Holder
    prompt: str
    kind: Kind = Kind.CHAT
    conversation_key: str = ""
    context_id: str = ""
    """With neither this nor a key, the task begins a new conversation."""
    profile: str = "default"
    instructions: str = ""
    sender: tuple[str, str] = ("", "")
    """A platform and an id on it."""
    idempotency_key: str = ""
    backend: str = ""
    """If this is empty, the settings choose the backend."""
    patient: bool = False
    max_turns: int | None = None
    title: str = ""
    project_path: str = ""
    """A checked folder. If this is empty, the task is in its conversation's project."""
    default_project: str = ""
    """Where the task starts if neither it nor its conversation names a project."""
    attached: StagedFiles = field(default_factory=StagedFiles)

    @property
    def fingerprint(self) -> str:
        asked = [self.kind, self.profile, self.prompt.strip(), self.instructions]
        # Absent parts add nothing, so that a task stored by an earlier version still matches its repeat.
        return digest(json.dumps([*asked, *filter(None, [self.project_path]), *self.attached.identity]))


@dataclass(frozen=True)
class JobSubmission(Submission):
    """A quick task or an epic. It begins a new conversation, and a repeat of it is known even without a key."""

    asked: tuple[str, ...] = ()
    """What the caller asked for. The prompt also holds the owner's settings, which may change before a repeat."""

    @property
    def fingerprint(self) -> str:
        return digest(json.dumps([self.kind, *self.asked]))


@transaction.atomic
def submit(submission: Submission) -> tuple[Task, bool]:
    """Give the task, and whether it is an earlier one replayed. Call it in a transaction to add rows of your own."""
    if earlier := replay(submission):
        return earlier, True
    if Task.objects.filter(state=State.QUEUED, holder=submission.holder.name).count() >= MAX_QUEUED:
        raise BridgeError(
            "queue_full",
            f"{MAX_QUEUED} of your tasks are waiting already.",
            "Let some finish, or cancel some, then call again.",
            retryable=True,
            status=429,
        )
    conversation = _conversation_for(submission)
    if submission.max_turns is not None and conversations.has_used(conversation, submission.max_turns):
        raise BridgeError(
            "turn_budget_exceeded",
            f"This conversation has used its {submission.max_turns} turns.",
            "Close it with hermes_contexts, or use a new conversation_key.",
            status=409,
        )
    conversation.turn_count += 1
    conversation.project_path = submission.project_path or conversation.project_path
    conversation.updated_at = timezone.now()
    conversation.save()
    task = Task(
        conversation=conversation,
        holder=submission.holder.name,
        kind=submission.kind,
        prompt=submission.prompt,
        instructions=submission.instructions,
        sender_platform=submission.sender[0],
        sender_id=submission.sender[1],
        title=submission.title,
        project_path=conversation.project_path or submission.default_project,
        oauth_grant_id=submission.holder.oauth_grant_id,
        fingerprint=submission.fingerprint,
        idempotency_key=submission.idempotency_key,
        patient=submission.patient,
        backend=submission.backend,
    )
    attachments.adopt(task, submission.attached)
    task.prompt_hash = digest(task.prompt)
    task.save()
    if reason := queue.survey((), Q(), paused=bridge_settings().paused).reasons.get(task.pk):
        task.waiting_for = reason
        task.save(update_fields=["waiting_for"])
    task.events.create(name=State.QUEUED)
    events.announce(task)
    return task, False


@transaction.atomic
def submit_job(job: JobSubmission, still_counts: Q) -> tuple[Task, bool]:
    """Do as `submit`, but give an earlier task for the same job while that matches `still_counts`."""
    if named := replay(job):
        return named, True
    alike = Task.objects.select_related("conversation").filter(holder=job.holder.name, fingerprint=job.fingerprint)
    earlier = alike.filter(still_counts).first()
    if earlier is None:
        return submit(job)
    if job.idempotency_key:
        RepeatKey.objects.create(task=earlier, key=job.idempotency_key)
    return earlier, True


async def with_files(files: Sequence[Attachment], submission: Submission, record: Callable[[Submission], T]) -> T:
    """Store the files, and `record` the submission with them attached."""

    def stage_and_record() -> T:
        with attachments.staged(files) as attached:
            return record(replace(submission, attached=attached))

    # In one piece, so that a caller who hangs up cannot part a task from its files.
    return await (pools.storing if files else pools.database)(stage_and_record)


def replay(submission: Submission) -> Task | None:
    """Find the task that the submission's idempotency key names already, whichever edge it came by."""
    key = submission.idempotency_key
    if not key:
        return None
    tasks, holder = Task.objects.select_related("conversation"), submission.holder.name
    # The exclusion lets SQLite use the constraint's partial index.
    task = tasks.exclude(idempotency_key="").filter(holder=holder, idempotency_key=key).first()
    if task is None:
        repeated = tasks.filter(repeat_keys__key=key).order_by()
        task = next((each for each in repeated if each.holder == holder), None)
    if task is None:
        return None
    is_same_request = (
        task.fingerprint == submission.fingerprint
        and submission.conversation_key in ("", task.conversation.key)
        and submission.context_id in ("", task.conversation.context_id)
    )
    if not is_same_request:
        raise BridgeError(
            "idempotency_conflict",
            f"That idempotency key belongs to a different request, task {task}.",
            "Use a new key for a new message.",
            status=409,
        )
    return task


def inherited_project(submission: Submission) -> str:
    """Give the project that a submission which names none would take from its conversation, or nothing."""
    names = (submission.conversation_key, submission.context_id)
    if submission.project_path or not any(names):
        return ""
    found = conversations.named(submission.holder, *names).first()
    if found is None or found.status != Conversation.Status.OPEN:
        return ""
    return found.project_path


def worker_conversation_refusal() -> BridgeError:
    remedy = "Use the agents tool, or a new conversation_key."
    return BridgeError("routing_conflict", "This conversation is a worker's.", remedy, status=409)


def _conversation_for(submission: Submission) -> Conversation:
    conversation = _named_conversation(submission)
    if conversation is None:
        return Conversation(
            holder=submission.holder.name,
            client_id=submission.holder.client_id,
            key=submission.conversation_key or f"conv-{secrets.token_hex(12)}",
            context_id=submission.context_id or f"codex-{secrets.token_hex(16)}",
            profile=submission.profile,
        )
    if not kinds.of(submission.kind).owns_conversation and hasattr(conversation, "worker"):
        raise worker_conversation_refusal()
    if conversation.profile != submission.profile:
        raise BridgeError(
            "routing_conflict",
            f"This conversation is with profile {conversation.profile}.",
            "Use that, or a new conversation_key.",
            status=409,
        )
    return conversation


def _named_conversation(submission: Submission) -> Conversation | None:
    own = Conversation.objects.filter(holder=submission.holder.name)
    key, context_id = submission.conversation_key, submission.context_id
    by_key = own.filter(key=key, status=Conversation.Status.OPEN).first() if key else None
    by_id = own.filter(context_id=context_id).first() if context_id else None
    is_closed = by_id is not None and by_id.status != Conversation.Status.OPEN
    # Closing frees only a key. A worker is named by its id, and lives until it is finished.
    if is_closed and not kinds.of(submission.kind).owns_conversation:
        raise BridgeError(
            "context_not_open", "That context is closed.", "Leave out context_id to begin anew.", status=409
        )
    names_both = key and context_id
    if names_both and by_key != by_id:
        raise BridgeError(
            "context_conflict",
            "That conversation_key and context_id name different conversations.",
            "Give only one of them.",
            status=409,
        )
    return by_key or by_id
