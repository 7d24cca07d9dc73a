"""An epic's cards run outside the bridge, so a confined client's epic stays queued until the owner has said yes."""

from django.db import transaction

from a2a import grants
from a2a.dispatch import held_tasks
from a2a.models import Epic, Kind, Task
from hermesbridge.approvals import sources
from hermesbridge.models import Approval

HEADING = "## The epic\n"
"""In the lead's prompt, the client's own text follows this."""

_WHY = "An epic's cards run outside the bridge."
_RIGHTS = [
    "The lead may use Hermes's kanban tools, unasked.",
    "Hermes works on the cards with all of its own rights. The client's roots, the sandbox and the kill switch do not "
    "apply, and what they change cannot be undone here.",
]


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
    approval = Approval(
        source=Approval.EPIC,
        client=client.name,
        command=task.prompt.partition(HEADING)[2],
        reason=_WHY,
        rights=_RIGHTS,
    )
    sources.name_task(approval, task.public_id, f"An epic for board {epic.board}", epic.project_path)
    held_tasks.hold(task, approval)
    return True
