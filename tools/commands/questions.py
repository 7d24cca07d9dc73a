"""The questions that a command raises as it runs, and what becomes of the owner's answers.

One is raised when a witnessed command is about to destroy more than undo can keep, and that write waits meanwhile.
Another is raised when a command has written a file that other programs run unasked.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from django.db import DatabaseError, transaction

from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools
from hermesbridge.background.pools import Pool
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.access import switches
from tools.changes import approval, summary
from tools.changes.approval import WaitingChange
from tools.commands import held_files
from tools.commands.held_files import Contents, HeldFiles
from tools.commands.permits import Permit
from tools.fs.disk import FileWrite
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

ANSWER_SECONDS = 5


class Questions:
    """One command's. It has at most one of each kind open at a time."""

    def __init__(self, permit: Permit, session_id: int, files: HeldFiles, witness: Witness | None, pool: Pool) -> None:
        self._permit, self._session_id, self._pool = permit, session_id, pool
        self._files, self._witness = files, witness
        self.notes: list[str] = []
        """What its client must hear of the files that are held back for good."""
        self.loss: Approval | None = None
        """The request that one of its writes waits for."""
        self._about_a_loss: asyncio.Task[None] | None = None
        self._request: WaitingChange | None = None
        self._asked: Contents = {}
        self._shown: list[FileWrite] = []
        self._refused: set[str] = set()

    @property
    def open(self) -> Approval | None:
        """Give the request that the owner has not answered. One that the command waits for comes first."""
        if self.loss is None and self._request and not self._request.settled.is_set():
            return self._request.approval
        return self.loss

    async def look(self) -> None:
        """Raise the questions that have come up while it runs, and act on an answer about its files."""
        if self._witness and not self._about_a_loss:
            obstacle = (await self._pool(self._witness.testimony)).question
            if obstacle:
                self._about_a_loss = asyncio.create_task(self._ask_about_a_loss(self._witness, obstacle.path))
        await self._take_the_answer()
        if not self._request:
            await self._ask_about_files(await self._waiting())

    async def wind_up(self) -> None:
        """Ask about the files that it has left, once it has ended. Such a question outlasts it."""
        try:
            if self._about_a_loss:
                self._about_a_loss.cancel()
                await asyncio.wait([self._about_a_loss])
            await self._take_the_answer()
            if self._request and await self._pool(held_files.as_shown, await self._waiting()) != self._shown:
                await self._withdraw(self._request)
            if not self._request:
                await self._ask_about_files(await self._waiting())
        finally:
            await self._pool(self._files.close)

    async def _waiting(self) -> Contents:
        waiting = await self._pool(self._files.waiting)
        if large := {path: node for path, node in waiting.items() if held_files.is_too_large(node)}:
            await self._refuse(large, "It is too large for the owner to read.")
        waiting = {path: node for path, node in waiting.items() if path not in self._refused}
        return waiting if any(waiting.values()) else {}

    async def _ask_about_files(self, contents: Contents) -> None:
        if not contents:
            return
        self._asked, attempt = contents, partial(self._files.put_in, contents)
        try:
            self._shown = await self._pool(held_files.as_shown, contents)
            if self._shown:
                why = f"`{self._permit.line_in_brief}` wrote this."
                self._request = await approval.ask_about(self._permit.caller, attempt, switches.may_run, why)
        except (BridgeError, DatabaseError) as error:
            await self._refuse(contents, failures.explain(error).cause)

    async def _withdraw(self, request: WaitingChange) -> None:
        why = "Its command has changed such files since."
        if not await pools.database(sources.withdraw, request.approval.public_id, why):  # It has just been answered.
            with suppress(TimeoutError):
                await asyncio.wait_for(request.settled.wait(), ANSWER_SECONDS)
            await self._take_the_answer()
        self._request = None

    async def _take_the_answer(self) -> None:
        if not (self._request and self._request.settled.is_set()):
            return
        outcome, self._request = self._request.outcome, None
        if isinstance(outcome, dict):
            await self._pool(self._files.go_on, self._asked, ())
        else:
            await self._refuse(self._asked, outcome.cause if outcome else "")

    async def _refuse(self, contents: Contents, why: str) -> None:
        """It must not ask about the same files again and again."""
        if new := [path for path, node in contents.items() if node and path not in self._refused]:
            names = summary.names(list(map(encodable, new)))
            self.notes.append(f"What it wrote in {names} is not there, since other programs run that unasked. {why}")
        self._refused.update(contents)
        await self._pool(self._files.go_on, contents, contents)

    async def _ask_about_a_loss(self, witness: Witness, path: str) -> None:
        may_lose = False
        try:
            self.loss = await pools.database(self._enqueue_a_loss, path)
            may_lose = await _is_approved(self.loss)
        except (BridgeError, DatabaseError) as error:
            logger.info("The owner could not be asked about process %d: %s", self._session_id, error)
        finally:
            self.loss = None
        await self._pool(partial(witness.answer, may_lose=may_lose))

    @transaction.atomic
    def _enqueue_a_loss(self, path: str) -> Approval:
        lapses_at = sources.lapse_time()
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
