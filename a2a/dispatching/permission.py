"""Ending the tasks that the owner no longer allows."""

from a2a import grants
from a2a.ledger import moves
from a2a.models import Kind, Task
from a2a.states import ACTIVE, State
from hermesbridge import clients, runtime, threads
from hermesbridge.bell import listening
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.models import Group

_DELEGATED = (Kind.CHAT, Kind.QUICK, Kind.EPIC, Kind.A2A)


def objection(task: Task) -> str:
    """Why a client's delegated task may not go on, if it may not. Load the task with its conversation."""
    if task.kind not in _DELEGATED or not task.holder.startswith("client:"):
        return ""
    caller = clients.active().get(task.conversation.client_id or 0)
    if caller is None:
        return "The owner revoked its client."
    try:
        calls.require_group(caller, Group.DELEGATE)
        grants.require_delegation(caller)
        if task.kind != Kind.EPIC:  # The owner, not the client, chose an epic's profile.
            grants.require_profile(caller, task.conversation.profile)
    except BridgeError as error:
        return error.message
    return ""


async def end_forbidden_tasks() -> None:
    with listening(runtime.config_changed) as listener:
        while True:
            await threads.database(_cancel_forbidden)
            await listener.wait()


def _cancel_forbidden() -> None:
    unfinished = Task.objects.filter(state__in=ACTIVE | {State.OUTCOME_UNKNOWN}, cancel_requested=False)
    # An unknown task with no id cannot be stopped, and a cancel would only hide what became of it.
    stoppable = unfinished.exclude(state=State.OUTCOME_UNKNOWN, hermes_id="")
    for task in stoppable.select_related("conversation").defer("prompt", "instructions"):
        if reason := objection(task):
            moves.request_cancel(task, reason)
