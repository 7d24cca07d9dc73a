"""The questions that a witnessed command raises as it runs, and what becomes of the owner's answers.

One is raised when the command is about to destroy more than undo can keep. Another is raised when it has written a file
that other programs run unasked. Meanwhile its writes wait.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db import DatabaseError, transaction
from django.utils import timezone

from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools
from hermesbridge.background.pools import Pool
from hermesbridge.errors import BridgeError
from hermesbridge.lib import redaction
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.access import switches
from tools.changes import approval, summary
from tools.changes.approval import WaitingChange
from tools.commands.permits import Permit
from tools.commands.quarantine import Quarantine
from tools.fs.disk import FileWrite
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

WAIT = timedelta(minutes=5)


class Questions:
    """One command's. It has at most one open at a time."""

    def __init__(self, permit: Permit, session_id: int, witness: Witness, pool: Pool) -> None:
        self._permit, self._session_id, self._witness, self._pool = permit, session_id, witness, pool
        self.quarantine = Quarantine(witness)
        self.open: Approval | None = None
        self.notes: list[str] = []
        """What its client must hear of the files that were taken out for good."""
        self._has_asked_about_a_loss = False
        self._waiting: asyncio.Task[None] | None = None

    async def look(self) -> None:
        """Raise the question that has come up while it runs, if one has."""
        if self._waiting and not self._waiting.done():
            return
        obstacle = (await self._pool(self._witness.testimony)).question
        if obstacle and not self._has_asked_about_a_loss:
            self._has_asked_about_a_loss = True
            self._wait_for(self._ask_about_a_loss(obstacle.path))
        elif writes := await self._pool(partial(self.quarantine.take_out, has_ended=False)):
            self._wait_for(self._go_on_after(await self._ask_about_files(writes), writes))

    async def wind_up(self) -> None:
        """Ask about the files that it has left, once it has ended. Such a question outlasts it."""
        try:
            if self._waiting:
                self._waiting.cancel()
                await asyncio.wait([self._waiting])
            if writes := await self._pool(partial(self.quarantine.take_out, has_ended=True)):
                await self._ask_about_files(writes)
        finally:
            await self._pool(self.quarantine.close)

    def _wait_for(self, answer: Coroutine[None, None, None]) -> None:
        self._waiting = asyncio.create_task(answer)

    async def _ask_about_files(self, writes: list[FileWrite]) -> WaitingChange | None:
        line = clip(redaction.command_line(self._permit.line).strip().partition("\n")[0], 200)
        attempt = self.quarantine.attempt_for(writes)
        try:
            request = await approval.ask_about(self._permit.caller, attempt, switches.may_run, f"`{line}` wrote this.")
        except (BridgeError, DatabaseError) as error:
            self._note_taken_out(writes, failures.explain(error).cause)
            return None
        self.open = request.approval
        return request

    async def _go_on_after(self, request: WaitingChange | None, writes: list[FileWrite]) -> None:
        if request:
            await request.settled.wait()
            self.open = None
        if request and isinstance(request.outcome, BridgeError):
            self._note_taken_out(writes, request.outcome.cause)
        if not request or not isinstance(request.outcome, dict):  # It must not ask again and again.
            await self._pool(self._witness.refuse, [write.path for write in writes])
        await self._pool(self._witness.pause, False)

    def _note_taken_out(self, writes: list[FileWrite], why: str) -> None:
        names = summary.names([encodable(write.path) for write in writes])
        self.notes.append(f"What it wrote in {names} was taken out, since other programs run that unasked. {why}")

    async def _ask_about_a_loss(self, path: str) -> None:
        may_lose = False
        try:
            self.open = await pools.database(self._enqueue_a_loss, path)
            may_lose = await _is_approved(self.open)
        except (BridgeError, DatabaseError) as error:
            logger.info("The owner could not be asked about process %d: %s", self._session_id, error)
        finally:
            self.open = None
        await self._pool(partial(self._witness.answer, may_lose=may_lose))

    @transaction.atomic
    def _enqueue_a_loss(self, path: str) -> Approval:
        lapses_at = timezone.now() + WAIT
        request = Approval(
            source=Approval.WORKBENCH,
            client=self._permit.caller.name,
            command=self._permit.line,
            folder=encodable(self._permit.workdir),
            reason=f"It is about to change or delete {clip(encodable(path), 500)}, and undo has no room for a copy.",
            rights=["It goes on. Whatever it destroys that undo has no room for is gone for good."],
            links={"session_id": self._session_id},
            approve_by=lapses_at,
            lapses_at=lapses_at,
        )
        sources.ask_for(self._permit.caller, request)
        return request


async def _is_approved(request: Approval) -> bool:
    """Wait for the answer, and close the request. Cancelling this withdraws it."""
    try:
        answer = await sources.next_answer(request.public_id)
    except asyncio.CancelledError:
        with suppress(DatabaseError):
            await pools.database(sources.close, request.public_id, State.WITHDRAWN, "Its command has ended.")
        raise
    if not answer.is_open:
        return False
    state = State.DENIED if answer.choice == Choice.DENY else State.APPROVED
    await failures.persist(sources.close, request.public_id, state)
    return state == State.APPROVED
