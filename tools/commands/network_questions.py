"""The questions that a command's connections raise: about a host, a port of this machine, or a git remote.

A client's like commands share one question about each, which outlasts them.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import psutil
from django.db import DatabaseError, transaction

from hermesbridge import config, owner_log
from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import tcp_sockets
from hermesbridge.lib.text import encodable
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.commands import remote_rules
from tools.commands.permits import Permit
from tools.models import workbench_settings
from tools.sandbox.hosts import Host, Refused, Remote

MAX_OPEN = 8
"""One client may have this many such questions open, and one command may raise this many in all."""
NO_SECONDS = 3600
"""The owner's no holds for all of a client's commands for this long."""
SPARE_YES_SECONDS = 600
"""A yes that comes after its command has given up is kept this long for the next one."""
MAX_NOTES = 5
LOOK_SECONDS = 0.25

K = TypeVar("K")
Wanted = Host | Remote
_Key = tuple[int, str, Wanted, object]
"""The client, its task if any, what is wanted, and what else commands must have in common to share a yes."""


@dataclass
class _Question:
    wanted: Wanted
    is_moot: Callable[[], bool]
    commands: "set[NetworkQuestions]" = field(default_factory=set)
    approval: Approval | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)


_open: dict[_Key, _Question] = {}
_noes: dict[tuple[int, str], float] = {}
_spare_yeses: dict[_Key, float] = {}


class NetworkQuestions:
    """One command's. It is the `Guest` of its network, and does its work on the server's loop."""

    def __init__(self, permit: Permit, session_id: int) -> None:
        self._permit, self._session_id, self._loop = permit, session_id, asyncio.get_running_loop()
        self.workdir = permit.workdir
        self.leader = 0
        """The id of its first process, once that has started."""
        self.is_over = self._is_given_up = False
        self.held = 0
        """This many of its connections wait for the owner."""
        self.notes: dict[str, None] = {}
        self._refusals: dict[Wanted, str] = {}
        """What is settled for it, each with why it is refused, or with nothing for a yes."""
        self._raised = 0
        self.has_used_a_remote = False

    @property
    def open(self) -> Approval | None:
        """Give the first of its requests that the owner has not answered."""
        approvals = (question.approval for question in list(_open.values()) if self in question.commands)
        return next((approval for approval in approvals if approval and not approval.choice), None)

    def sockets(self) -> set[int]:
        with suppress(psutil.Error):
            if self.leader:
                family = [self.leader, *(each.pid for each in psutil.Process(self.leader).children(recursive=True))]
                return set().union(*map(tcp_sockets.held_by, family))
        return set()

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES:
            self.notes = self.notes | {text: None}

    def is_refused(self, wanted: Host) -> bool:
        why = self._refusals.get(wanted)
        if why is None:
            why = self._standing_refusal(wanted)
        if why:
            self.note(why)
        return bool(why)

    async def require(self, wanted: Wanted, is_moot: Callable[[], bool] = bool) -> None:
        why = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._decide(wanted, is_moot), self._loop))
        if why:
            raise Refused(why)

    def close(self, *, is_given_up: bool) -> None:
        """Note that it has ended. A question is withdrawn once nobody wants the work of any of its commands."""
        self.is_over, self._is_given_up = True, is_given_up

    async def _decide(self, wanted: Wanted, is_moot: Callable[[], bool]) -> str:
        """Give why it may not connect, or nothing if it may."""
        key = self._key_for(wanted)
        self.has_used_a_remote |= isinstance(wanted, Remote)
        if self._is_allowed(wanted):
            return ""
        if wanted not in self._refusals and _spare_yeses.pop(key, 0) > time.monotonic():
            self._refusals[wanted] = ""
        if wanted in self._refusals:
            return self._refusals[wanted]
        if why := self._standing_refusal(wanted):
            self.note(why)
            return why
        if key not in _open:
            self._raised += 1
            _open[key] = _Question(wanted, is_moot)
            supervisor.spawn(self._see_through(key, _open[key]))
        question = _open[key]
        question.commands.add(self)
        self.held += 1
        try:
            await question.settled.wait()
        finally:
            self.held -= 1
        return self._refusals.get(wanted, "Try again.")

    def _key_for(self, wanted: Wanted) -> _Key:
        """What a push does depends on its line, which the owner reads."""
        permit = self._permit
        shared = (permit.project, permit.rights) if isinstance(wanted, Host) else (permit.workdir, permit.line)
        return permit.caller.id, permit.caller.task_id, wanted, shared

    def _is_allowed(self, wanted: Wanted) -> bool:
        if isinstance(wanted, Host):
            return wanted.is_listed()
        yeses = [each for each, why in self._refusals.items() if isinstance(each, Remote) and not why]
        return any(each.covers(wanted) for each in yeses) or remote_rules.allows(self._permit.project, wanted)

    def _standing_refusal(self, wanted: Wanted) -> str:
        """Say why the owner is not asked, if they are not."""
        caller = self._permit.caller
        if isinstance(wanted, Host) and workbench_settings().unlisted_hosts == "refuse":
            return f"The sandbox refused a connection to {wanted}, which the owner has not listed in sandbox_hosts."
        if _noes.get((caller.id, str(wanted)), 0) > time.monotonic():
            return _denial(wanted)
        if self._key_for(wanted) in _open:
            return ""
        if max(self._raised, sum(key[0] == caller.id for key in list(_open))) >= MAX_OPEN:
            return f"The sandbox refused further hosts, since the owner has been asked about {MAX_OPEN}."
        return ""

    async def _see_through(self, key: _Key, question: _Question) -> None:
        why: str | None = None
        try:
            question.approval = await pools.database(self._enqueue, question.wanted)
            why = await self._hear_the_owner(question, question.approval.public_id)
        except (BridgeError, DatabaseError) as error:
            why = f"The sandbox refused {question.wanted}. {failures.explain(error).cause}"
        finally:
            del _open[key]
            question.settled.set()
        if why is None:
            return
        for command in question.commands:
            command._refusals[question.wanted] = why
            if why:
                command.note(why)
        if not why and all(command.is_over for command in question.commands):
            _remember(_spare_yeses, key, SPARE_YES_SECONDS)

    async def _hear_the_owner(self, question: _Question, approval_id: str) -> str | None:
        """Give why it is refused, or nothing for a yes, or None if it has ceased to be a question."""
        wanted = question.wanted
        waiting = asyncio.create_task(sources.next_answer(approval_id))
        try:
            while not (await asyncio.wait([waiting], timeout=LOOK_SECONDS))[0]:
                is_given_up = all(command._is_given_up for command in question.commands)
                if is_given_up or self._is_allowed(wanted) or question.is_moot():
                    await pools.database(sources.withdraw, approval_id, "Its command no longer needs an answer.")
        except asyncio.CancelledError:
            waiting.cancel()
            with suppress(DatabaseError):
                await pools.database(sources.withdraw, approval_id, "The bridge stopped.")
            raise
        answer = waiting.result()
        if answer.state == State.LAPSED:
            return f"The owner did not answer in time about {wanted}, so the sandbox refused it."
        if not answer.is_open:
            return "" if self._is_allowed(wanted) else None
        if answer.choice == Choice.DENY:
            _remember(_noes, (self._permit.caller.id, str(wanted)), NO_SECONDS)
            await failures.persist(sources.close, approval_id, State.DENIED)
            return _denial(wanted)
        note = await pools.database(self._allow_for_good, wanted, answer) if answer.choice == Choice.ALWAYS else ""
        await failures.persist(sources.close, approval_id, State.APPROVED, note)
        return ""

    def _allow_for_good(self, wanted: Wanted, answer: Approval) -> str:
        try:
            with owner_log.recording_an_answer(answer):
                if isinstance(wanted, Host):
                    config.add("sandbox_hosts", str(wanted))
                    return f"{wanted} is now in sandbox_hosts."
                return f"The rule `{remote_rules.add(self._permit.root_id, self._permit.project, wanted)}` is made."
        except (BridgeError, DatabaseError) as error:
            return f"It holds only this once. {failures.explain(error).cause}"

    @transaction.atomic
    def _enqueue(self, wanted: Wanted) -> Approval:
        permit, lapses_at = self._permit, sources.lapse_time()
        line = permit.line_in_brief
        request = Approval(
            client=permit.caller.name,
            command=str(wanted),
            folder=encodable(permit.workdir),
            links={"session_id": self._session_id},
            approve_by=lapses_at,
            lapses_at=lapses_at,
        )
        if isinstance(wanted, Host):
            request.source, request.reason = Approval.HOST, f"`{line}` connects to it. {wanted.remark}".strip()
            request.rights = [
                "That command can fetch from there, and send there whatever it can read, until it ends.",
                "So can that client's other commands in the project that wait for it, or else the next one.",
            ]
            request.rule = f"add {wanted} to sandbox_hosts, for the commands of every client"
        else:
            request.source, request.reason = Approval.REMOTE, f"`{line}` needs your access to that repository."
            request.rights = _rights_over(wanted)
            verb = "push to and fetch from" if wanted.pushes else "fetch from"
            request.rule = f"let commands in {encodable(permit.project)} {verb} {wanted.address} unasked"
        sources.ask_for(permit.caller, request, likeness=repr((permit.project, str(wanted))))
        return request


def _rights_over(remote: Remote) -> list[str]:
    said = ["That command can read all of that repository."]
    if remote.pushes:
        said.append("It can add, move and delete branches and tags there, which undo cannot take back.")
    if remote.pushes and remote.address.startswith("/"):
        said.append("That repository's own hooks run as you.")
    return [*said, "The command stays in the sandbox, with the project's hooks, and never sees your keys or passwords."]


def _denial(wanted: Wanted) -> str:
    return f"The owner said no to {wanted}. Do not try it another way."


def _remember(until: dict[K, float], key: K, seconds: int) -> None:
    now = time.monotonic()
    for old in [each for each, end in until.items() if end < now]:
        del until[old]
    until[key] = now + seconds
