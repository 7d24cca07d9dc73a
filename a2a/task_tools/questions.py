"""Asking the owner about one call of a tool that runs with Hermes's own rights."""

import asyncio
import json

from django.db import transaction
from django.utils import timezone

from a2a.approvals import waiting
from a2a.task_tools.call import Call
from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate.calls import AuditEntry
from hermesbridge.lib.text import encodable
from hermesbridge.models import Approval, bridge_settings
from hermesbridge.storage import failures
from identity.hermes_plugin.terms import is_cron
from tools.commands.approvals import MAX_WAITING, WAIT

MAX_CHARACTERS = 16_000

_RIGHTS = [
    "Hermes runs it with all of its own rights. The client's roots and the sandbox do not apply.",
    "What it does cannot be undone here.",
]
_WHY = "It is one of Hermes's own tools, which this client has not been given."
_WHY_CRON = (
    "A cron job outlives the grant: it runs after this task has ended, with all of Hermes's rights. "
    "So you are asked every time."
)


async def require_a_yes(call: Call, entry: AuditEntry) -> None:
    """Return once the owner has allowed the call, and only if its task still waits for it."""
    if call.turn.questions >= MAX_WAITING:
        cause = f"{MAX_WAITING} of this task's calls wait for the owner, which is the most."
        raise BridgeError("too_many_approvals", cause, "Wait for one to be answered.", retryable=True, status=429)
    approval = _request(call)
    call.turn.questions += 1
    asking = supervisor.spawn(pools.database(_enqueue, call, approval))
    try:
        await asyncio.shield(asking)
        entry.links["approval_id"] = approval.public_id
        answer = await sources.next_answer(approval.public_id)
        if answer.is_open:
            await failures.persist(_close, call, answer)
    except asyncio.CancelledError:
        supervisor.spawn(_withdraw(asking, approval))
        raise
    finally:
        call.turn.questions -= 1
    if answer.state != State.APPROVED:
        raise sources.refusal(answer)


def _request(call: Call) -> Approval:
    shown = encodable(f"{call.name} {json.dumps(call.arguments, indent=2, ensure_ascii=False)}")
    if len(shown) > MAX_CHARACTERS:
        cause = f"This call needs the owner's approval, and at over {MAX_CHARACTERS:,} characters it cannot be shown."
        raise BridgeError("too_large", cause, "Make it shorter.", status=413)
    lapses_at = timezone.now() + WAIT
    return Approval(
        source=Approval.TOOL,
        client=call.caller.name,
        command=shown,
        reason=_WHY_CRON if is_cron(call.name) else _WHY,
        rights=_RIGHTS,
        approve_by=lapses_at,
        lapses_at=lapses_at,
    )


@transaction.atomic
def _enqueue(call: Call, approval: Approval) -> None:
    is_each_time = is_cron(call.name) or bridge_settings().read_only
    sources.ask_for(call.caller, approval, likeness="" if is_each_time else repr((call.name, call.task.project_path)))


def _close(call: Call, answer: Approval) -> None:
    if answer.choice == Choice.DENY:
        answer.state = State.DENIED
    elif call.turn.ended.is_set() or not waiting.still_runs(call.task):
        answer.state, answer.note = State.WITHDRAWN, waiting.TASK_ENDED
    else:
        answer.state = State.APPROVED
    sources.close(answer.public_id, State(answer.state), answer.note)


async def _withdraw(asking: asyncio.Task[None], approval: Approval) -> None:
    await asyncio.gather(asking, return_exceptions=True)
    await failures.persist(sources.close, approval.public_id, State.WITHDRAWN, "Hermes stopped waiting for it.")
