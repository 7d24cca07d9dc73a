"""The question to the owner when a running command is about to destroy more than undo can keep."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError, transaction
from django.utils import timezone

from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.commands.permits import Permit

WAIT = timedelta(minutes=5)


async def ask(permit: Permit, session_id: int, path: str) -> Approval:
    lapses_at = timezone.now() + WAIT
    approval = Approval(
        source=Approval.WORKBENCH,
        client=permit.caller.name,
        command=permit.line,
        folder=encodable(permit.workdir),
        reason=f"It is about to change or delete {clip(encodable(path), 500)}, and undo has no room for a copy.",
        rights=["It goes on. Whatever it destroys that does not fit in undo_megabytes is gone for good."],
        links={"session_id": session_id},
        approve_by=lapses_at,
        lapses_at=lapses_at,
    )
    await pools.database(transaction.atomic(sources.ask_for), permit.caller, approval)
    return approval


async def is_approved(approval: Approval) -> bool:
    """Wait for the answer, and close the request. Cancelling this withdraws it."""
    try:
        answer = await sources.next_answer(approval.public_id)
    except asyncio.CancelledError:
        with suppress(DatabaseError):
            await pools.database(sources.close, approval.public_id, State.WITHDRAWN, "Its command has ended.")
        raise
    if not answer.is_open:
        return False
    state = State.DENIED if answer.choice == Choice.DENY else State.APPROVED
    await failures.persist(sources.close, approval.public_id, state)
    return state == State.APPROVED
