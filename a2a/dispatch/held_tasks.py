"""Queued tasks that wait for the owner's yes: an epic, or a task in a root of which undo cannot keep everything."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from a2a import grants
from a2a.ledger import approvals, transitions
from a2a.ledger.states import Outcome
from a2a.ledger.states import State as TaskState
from a2a.models import Epic, Task
from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools, supervisor
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.changes import gap_question
from tools.changes.gap_question import RootGaps

WAIT = timedelta(hours=1)
KEPT_CHARACTERS = 200

_asked = Notifier()


@transaction.atomic
def hold(task: Task, approval: Approval) -> None:
    """Put a request to the owner, until whose answer the task stays queued."""
    approval.outlives_server = True
    approval.approve_by = approval.lapses_at = timezone.now() + WAIT
    if client := grants.client_of(task):
        sources.ask_for(client, approval)
    else:
        sources.ask(approval)
    detail = f"{approval.reason} See {approval}."
    transitions.show_approval(task, approvals.as_shown(approval), "approval_requested", detail)
    transaction.on_commit(_asked.notify)


@transaction.atomic
def hold_for_gaps(task: Task, gaps: list[RootGaps]) -> None:
    if not Task.objects.filter(pk=task.pk, state=TaskState.QUEUED).exists():
        return
    client, roots = grants.client_of(task), [each.root for each in gaps]
    approval = Approval(
        source=Approval.UNDO,
        client=client.name if client else task.holder,
        command=clip(task.prompt, KEPT_CHARACTERS),
        folder=task.project_path,
        reason=gap_question.REASON,
        rights=gap_question.sentences(gaps),
        links={"roots": roots},
        likeness=gap_question.likeness(roots),
    )
    sources.name_task(approval, task.public_id, task.title, task.project_path)
    hold(task, approval)


async def obey_answers() -> None:
    followed: set[str] = set()
    with listening(_asked) as listener:
        while True:
            held = {task.approval["approval_id"]: task for task in await pools.database(_held) if task.approval}
            for approval_id in held.keys() - followed:
                supervisor.spawn(_obey(held[approval_id], approval_id))
            followed = set(held)
            await listener.wait()


def _held() -> list[Task]:
    return list(
        Task.objects.filter(state=TaskState.QUEUED, approval__isnull=False)
        .select_related("conversation")
        .defer("prompt")
    )


async def _obey(task: Task, approval_id: str) -> None:
    await failures.persist(_settle, task, await sources.next_answer(approval_id))


@transaction.atomic
def _settle(task: Task, answer: Approval) -> None:
    # The prompt is not kept, so neither is this copy of it.
    Approval.objects.filter(pk=answer.pk).update(command=clip(answer.command, KEPT_CHARACTERS))
    if not Task.objects.filter(pk=task.pk, state=TaskState.QUEUED).exists():
        sources.close(answer.public_id, State.WITHDRAWN, approvals.TASK_ENDED)
        return
    if answer.is_open:
        answer.state = State.DENIED if answer.choice == Choice.DENY else State.APPROVED
        sources.close(answer.public_id, State(answer.state))
    approvals.note_ending(task, answer.public_id, answer.command, State(answer.state), answer.answered_by)
    if answer.state == State.APPROVED:
        if answer.source == Approval.UNDO:
            gap_question.accept(answer.links["roots"], answer)
        else:
            Epic.objects.filter(task=task).update(approved=True)
        # A yes that was given before the kill switch is turned on must not outlast that.
        Task.objects.filter(pk=task.pk).update(rights=grants.rights_for(task))
        transitions.show_approval(task, None)
    else:
        transitions.end(task, Outcome.failure(sources.refusal(answer)))
