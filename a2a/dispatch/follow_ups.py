"""The owner follows up a task that has ended: by answering its question, or by sending it again.

The new task is its first sender's, with that sender's rights. The old task's timeline names it, so each has only one.
"""

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from a2a import grants
from a2a.dispatch import epic_approval
from a2a.ledger import events, queries, submit, transitions
from a2a.ledger.conversations import Holder
from a2a.ledger.states import State
from a2a.models import ChainLink, Conversation, Epic, Kind, Task
from hermesbridge.errors import BridgeError

ANSWERED, SENT_AGAIN = "answered_by_owner", "sent_again"
MAX_CHARACTERS = 2 * submit.MAX_MESSAGE_CHARACTERS
"""A prompt may be a client's longest message, with what the bridge put around it."""

_FAILURES = (State.FAILED, State.REJECTED)
_REPEATABLE_KINDS = (Kind.CHAT, Kind.QUICK, Kind.EPIC, Kind.A2A)
"""A worker is revived by its client, and Molecule's peer has had its reply."""


def open_questions() -> QuerySet[Task]:
    waiting = Q(state=State.INPUT_REQUIRED, conversation__status=Conversation.Status.OPEN)
    return _unfollowed().filter(waiting).exclude(chain_link__withdrawn=True)


def open_failures() -> QuerySet[Task]:
    return _unfollowed().filter(state__in=_FAILURES)


def can_answer(task: Task) -> bool:
    return open_questions().filter(pk=task.pk).exists()


def can_send_again(task: Task) -> bool:
    came_to_nothing = task.state in (*_FAILURES, State.CANCELED)
    return came_to_nothing and task.kind in _REPEATABLE_KINDS and follower_of(task) is None


def follower_of(task: Task) -> Task | None:
    """Find the task with which the owner answered this one, or sent it again."""
    named = task.events.filter(name__in=(ANSWERED, SENT_AGAIN)).values("detail")
    return queries.for_listing().filter(public_id__in=named).first()


@transaction.atomic
def answer(task: Task, message: str) -> tuple[Task, bool]:
    """Give the task that carries the answer, and whether the owner had answered already."""
    if earlier := follower_of(task):
        return earlier, True
    if not can_answer(task):
        cause = "This task waits for no answer: it asked nothing, or its sender has gone on."
        raise BridgeError("not_allowed", cause, "Its conversation shows what followed.", status=409)
    following = _follow(task, message, ANSWERED)
    if task.kind == Kind.A2A:
        ChainLink.objects.filter(task=task).update(latest=False)
        ChainLink.objects.create(task=following, chain_id=task.chain_link.chain_id)
    return following, False


def send_again(task: Task, prompt: str = "") -> tuple[Task, bool]:
    """Give the new task, and whether it had been sent again already. With no prompt, the first one is used."""
    if not prompt and can_send_again(task):
        prompt = _first_prompt(task)
    with transaction.atomic():
        if earlier := follower_of(task):
            return earlier, True
        if not can_send_again(task):
            cause = "Only a client's task or epic that failed or was stopped can be sent again."
            raise BridgeError("not_allowed", cause, "Have its sender ask anew.", status=409)
        following = _follow(task, prompt, SENT_AGAIN)
        if task.kind == Kind.A2A:
            ChainLink.objects.create(task=following, chain_id=following.public_id)
        if task.kind == Kind.EPIC:
            epic = Epic.objects.get(task=task)
            epic.pk, epic.task, epic.approved = None, following, False
            epic.save(force_insert=True)
            epic_approval.ask_if_needed(following)
        return following, False


def _unfollowed() -> QuerySet[Task]:
    later = Task.objects.filter(conversation=OuterRef("conversation"), pk__gt=OuterRef("pk"))
    return queries.for_listing().filter(~Exists(later)).exclude(events__name=SENT_AGAIN)


def _first_prompt(task: Task) -> str:
    remedy = "Write the prompt on the task's page."
    if task.attachments:
        raise BridgeError("invalid_message", "Its attached files were erased when it ended.", remedy)
    transcript = queries.transcript_of(task)
    if transcript is None:
        raise BridgeError("invalid_message", "The bridge keeps no prompt, and Hermes's transcript lacks this.", remedy)
    return transcript.prompt


def _follow(task: Task, prompt: str, event: str) -> Task:
    if not prompt.strip():
        raise BridgeError("invalid_message", "The message is empty, so nothing was sent.", "Write it first.")
    if len(prompt) > MAX_CHARACTERS:
        raise BridgeError("message_too_large", f"A message has at most {MAX_CHARACTERS:,} characters.", "Shorten it.")
    conversation = task.conversation
    is_open = conversation.status == Conversation.Status.OPEN
    submission = submit.Submission(
        Holder(task.holder, conversation.client_id, task.oauth_grant_id),
        prompt,
        Kind(task.kind),
        context_id=conversation.context_id if is_open else "",
        profile=conversation.profile,
        sender=(task.sender_platform, task.sender_id),
        title=task.title,
        project_path=task.project_path if conversation.project_path else "",
        default_project=task.project_path,
    )
    following, _ = submit.submit(submission)
    if reason := grants.objection_to(following):
        raise BridgeError("not_allowed", f"Nothing was sent, since its sender may not ask that now. {reason}")
    transitions.note(task, event, following.public_id)
    transitions.note(following, "sent_by_owner", f"It follows {task.public_id}.")
    events.announce(task, to_queue=False)
    return following
