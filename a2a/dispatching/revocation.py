"""Ending the tasks that the owner no longer allows."""

from a2a import grants
from a2a.ledger import transitions
from a2a.ledger.states import UNFINISHED, State
from a2a.models import Kind, Task
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access
from hermesbridge.models import Group

_DELEGATED = (Kind.CHAT, Kind.QUICK, Kind.EPIC, Kind.A2A)


def objection(task: Task) -> str:
    """Why a client's delegated task may not go on, if it may not. Load the task with its conversation."""
    if task.kind not in _DELEGATED or not task.holder.startswith("client:"):
        return ""
    try:
        caller = access.client_now(task.conversation.client_id, Group.DELEGATE)
        grants.require_delegation(caller)
        if task.kind != Kind.EPIC:  # The owner, not the client, chose an epic's profile.
            grants.require_profile(caller, task.conversation.profile)
    except BridgeError as error:
        return error.message
    return ""


async def end_forbidden_tasks() -> None:
    await pools.database(_cancel_forbidden)


def _cancel_forbidden() -> None:
    unfinished = Task.objects.filter(state__in=UNFINISHED, cancel_requested=False)
    # An unknown task with no id cannot be stopped, and a cancel would only hide what became of it.
    stoppable = unfinished.exclude(state=State.OUTCOME_UNKNOWN, hermes_id="")
    for task in stoppable.select_related("conversation").defer("prompt", "instructions"):
        if reason := objection(task):
            transitions.request_cancel(task, reason)
