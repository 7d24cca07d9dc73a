"""An epic's cards run outside the bridge, so a confined client's epic stays queued until the owner has said yes."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from a2a import grants
from a2a.ledger import approvals, transitions
from a2a.ledger.states import Outcome
from a2a.ledger.states import State as TaskState
from a2a.models import Epic, Kind, Task
from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools, supervisor
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval
from hermesbridge.storage import failures

WAIT = timedelta(hours=1)
HEADING = "## The epic\n"
"""In the lead's prompt, the client's own text follows this."""
KEPT_CHARACTERS = 200

_WHY = "An epic's cards run outside the bridge."
_RIGHTS = [
    "The lead may use Hermes's kanban tools, unasked.",
    "Hermes works on the cards with all of its own rights. The client's roots, the sandbox and the kill switch do not "
    "apply, and what they change cannot be undone here.",
]

_asked = Notifier()


@transaction.atomic
def ask_if_needed(task: Task) -> bool:
    """Put a queued epic to the owner unless it may go, and say whether it waits."""
    if task.kind != Kind.EPIC:
        return False
    client = grants.client_of(task)
    if client is None or grants.is_unconfined(client):
        return False
    epic = Epic.objects.get(task=task)
    if epic.approved or grants.is_given(client, "kanban"):
        return False
    lapses_at = timezone.now() + WAIT
    approval = Approval(
        source=Approval.EPIC,
        client=client.name,
        command=task.prompt.partition(HEADING)[2],
        reason=_WHY,
        rights=_RIGHTS,
        outlives_server=True,
        approve_by=lapses_at,
        lapses_at=lapses_at,
    )
    sources.name_task(approval, task.public_id, f"An epic for board {epic.board}", epic.project_path)
    sources.ask_for(client, approval)
    transitions.show_approval(task, approvals.as_shown(approval), "approval_requested", f"{_WHY} See {approval}.")
    transaction.on_commit(_asked.notify)
    return True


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
        Epic.objects.filter(task=task).update(approved=True)
        # A yes that was given before the kill switch is turned on must not outlast that.
        Task.objects.filter(pk=task.pk).update(rights=grants.rights_for(task))
        transitions.show_approval(task, None)
    else:
        transitions.end(task, Outcome.failure(sources.refusal(answer)))
