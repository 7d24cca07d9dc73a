"""Commands that wait for the owner. Each has its session's id from the start, and keeps it once it runs."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, transaction

from hermesbridge import owner_log
from hermesbridge.approvals import queue, sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import encodable
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.access import switches
from tools.changes import checkpoints, gap_question
from tools.changes.gap_question import RootGaps
from tools.commands import permits, records, rules, sessions
from tools.commands.permits import Permit
from tools.git import repository
from tools.models import Process, Root, Rule
from tools.sandbox import levels
from tools.shell import syntax

logger = logging.getLogger(__name__)

MAX_WAITING = 4
"""This many commands of one client may wait at a time."""
SCAN_WAIT = timedelta(minutes=5)


@dataclass
class PendingCommand:
    session_id: int
    permit: Permit
    tty: bool
    approval: Approval
    gaps: list[RootGaps]
    """What the owner is also asked about, since undo cannot keep it."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """The command has started, or never will."""


_requests: dict[int, PendingCommand] = {}
_waiting_by_client: Counter[int] = Counter()


async def start_or_ask(permit: Permit, *, tty: bool) -> sessions.Session | PendingCommand:
    """Start a command, unless the owner must be asked about it or about what undo cannot keep."""
    if permit.why_ask:
        try:
            gaps = await _gaps_for(permit)
        except BridgeError as error:
            logger.info("The owner is asked about a command before its roots are scanned. %s", error.cause)
            gaps = []
        return await ask(permit, gaps, tty=tty)
    try:
        return await sessions.start(permit, tty=tty)
    except gap_question.NeedsAYes as needed:
        return await ask(permit, needed.gaps, tty=tty)


async def _gaps_for(permit: Permit) -> list[RootGaps]:
    if permit.sandboxed and await pools.slow(levels.has_a_witness):
        return []
    return await checkpoints.gaps_to_ask_about(permit.caller.id, await pools.slow(permit.git_folders))


async def _gaps_once_scanned(permit: Permit) -> list[RootGaps]:
    """A command that has its yes waits longer for a snapshot than a call can."""
    deadline = time.monotonic() + SCAN_WAIT.total_seconds()
    while True:
        try:
            return await _gaps_for(permit)
        except BridgeError as error:
            if error.code != "busy" or time.monotonic() > deadline:
                raise
        await asyncio.sleep(checkpoints.PAUSE_SECONDS)


async def ask(permit: Permit, gaps: list[RootGaps], *, tty: bool) -> PendingCommand:
    """Put a command in the owner's queue. It starts by itself once it is approved."""
    client = permit.caller.id
    if _waiting_by_client[client] >= MAX_WAITING:
        own = ", ".join(str(each.session_id) for each in _requests.values() if each.permit.caller.id == client)
        raise BridgeError(
            "too_many_approvals",
            f"{MAX_WAITING} of this client's commands wait for the owner, which is the most.",
            f"Wait for one with write_stdin, or withdraw one with kill. Their sessions are: {own}.",
            retryable=True,
            status=429,
        )
    _waiting_by_client[client] += 1
    try:
        approval = await pools.database(_enqueue, permit, await pools.quick(_rights, permit), gaps)
    except BaseException:
        _waiting_by_client[client] -= 1
        raise
    request = PendingCommand(approval.links["session_id"], permit, tty, approval, gaps)
    _requests[request.session_id] = request
    supervisor.spawn(_see_through(request))
    return request


def find(caller: Caller, session_id: int) -> PendingCommand | None:
    request = _requests.get(session_id)
    return request if request and request.permit.belongs_to(caller) else None


async def wait(request: PendingCommand, seconds: float) -> bool:
    """Wait for the owner, and say whether the request is settled."""
    deadline = time.monotonic() + seconds
    while not request.settled.is_set() and not calls.hung_up():
        left = deadline - time.monotonic()
        if left <= 0:
            break
        with suppress(TimeoutError):
            await asyncio.wait_for(request.settled.wait(), min(left, 0.25))
    return request.settled.is_set()


async def withdraw(request: PendingCommand, why: str) -> bool:
    """Take a request out of the queue, unless its answer is being acted on already."""
    return await pools.database(sources.withdraw, request.approval.public_id, why)


def waiting_reply(request: PendingCommand) -> dict[str, Any]:
    approval = request.approval
    return {
        "output": "",
        "session_id": request.session_id,
        "approval": queue.for_client(approval),
        "note": f"It has not started: the owner must approve it. {approval.reason} Give the user the url, "
        "then wait with write_stdin. Do not send it again.",
    }


def never_started(caller: Caller, session_id: int) -> Approval | None:
    """Find the request of a session that got no yes, among the client's latest. This outlasts a restart."""
    if Process.objects.filter(pk=session_id).exclude(ended_by="not started").exists():
        return None
    own = Approval.objects.filter(client=caller.name, source=Approval.WORKBENCH).order_by("-id")[:1000]
    found = [pk for pk, links in own.values_list("pk", "links") if links["session_id"] == session_id]
    return Approval.objects.filter(pk__in=found, state__in=(State.DENIED, State.LAPSED, State.WITHDRAWN)).first()


def _rights(permit: Permit) -> list[str]:
    said = [*permit.rights_in_words(), "The client can type to it while it runs."]
    if syntax.WINDOWS or not permit.in_shell:
        said.insert(0, f"The program is {permit.words[0]}.")
    return list(map(encodable, said))


@transaction.atomic
def _enqueue(permit: Permit, rights: list[str], gaps: list[RootGaps]) -> Approval:
    rule = permit.exact_rule() if permit.why_ask else None
    root = Root.objects.filter(pk=permit.root_id).first() if rule else None
    lapses_at = sources.lapse_time()
    approval = Approval(
        source=Approval.WORKBENCH,
        client=permit.caller.name,
        command=permit.line,
        folder=encodable(permit.workdir),
        reason=_reason(permit, gaps),
        rights=[*rights, *gap_question.sentences(gaps)],
        rule=f"let any client of {root.path} run this line there, unasked, with these rights" if root else "",
        links={"session_id": records.reserve_id()},
        approve_by=lapses_at,
        lapses_at=lapses_at,
    )
    if not permit.why_ask:
        approval.likeness = gap_question.likeness(each.root for each in gaps)
    sources.ask_for(permit.caller, approval, likeness="" if gaps else _likeness(permit))
    return approval


def _reason(permit: Permit, gaps: list[RootGaps]) -> str:
    return f"{permit.why_ask} {gap_question.REASON}".strip() if gaps else permit.why_ask


@transaction.atomic
def _ask_again(request: PendingCommand, gaps: list[RootGaps]) -> None:
    """Hand a request back with gaps that the owner has not been shown."""
    approval = request.approval
    rights = [*_shown_rights(request), *gap_question.sentences(gaps)]
    reason = approval.reason if request.gaps else f"{approval.reason} {gap_question.REASON}"
    Approval.objects.filter(pk=approval.pk).update(rights=rights, reason=reason, likeness="", stands_until=None)
    sources.hand_back(approval.public_id, f"{gap_question.REASON} See what it lacks, and answer again.")
    approval.rights, approval.reason, request.gaps = rights, reason, gaps


def _shown_rights(request: PendingCommand) -> list[str]:
    rights: list[str] = request.approval.rights
    return rights[: len(rights) - len(request.gaps)]


def _likeness(permit: Permit) -> str:
    """Say what another line must share with this one for a yes with `--for` to cover it."""
    if permit.rule.ask:
        return ""
    rights = permit.rights
    kinds = (permit.level, rights.network, rights.read_protected, rights.git_config)
    folders = (rights.read_folders, rights.write_folders, sorted(permit.folders.writable))
    return repr((repository.top_of(permit.workdir), permit.root_id, kinds, folders))


async def _see_through(request: PendingCommand) -> None:
    watcher = asyncio.create_task(_withdraw_once_changed(request))
    try:
        while (answer := await sources.next_answer(request.approval.public_id)).is_open:
            await _obey(request, answer)
    except asyncio.CancelledError:
        with suppress(DatabaseError):
            await withdraw(request, "The bridge stopped.")
        raise
    finally:
        watcher.cancel()
        del _requests[request.session_id]
        _waiting_by_client[request.permit.caller.id] -= 1
        request.settled.set()


async def _obey(request: PendingCommand, answer: Approval) -> None:
    state, note = State.DENIED, ""
    if answer.choice != Choice.DENY:
        try:
            permit = await pools.slow(_as_shown, request)
            if request.gaps:
                await pools.database(_accept_gaps, request.gaps, answer)
            if gaps := await _gaps_once_scanned(permit):
                return await failures.persist(_ask_again, request, gaps)
            rule = permit.exact_rule()
            if rule and answer.choice == Choice.ALWAYS:
                await pools.database(_remember, rule, answer)
                note = f"Rule {rule.pk} is made, to {answer.rule}."
            await sessions.start(permit.approved(), tty=request.tty, session_id=request.session_id)
            state = State.APPROVED
        except Exception as problem:
            if not isinstance(problem, BridgeError):
                logger.exception("%s could not be started.", answer)
            error = failures.explain(problem)
            if error.code in ("too_many_processes", "invalid_value"):
                why = f"{note} {error.cause} Answer it again once that is no longer so.".strip()
                return await failures.persist(sources.hand_back, answer.public_id, why)
            state, note = State.WITHDRAWN, f"{note} {error.cause}".strip()
    await failures.persist(sources.close, answer.public_id, state, note)
    return None


def _accept_gaps(gaps: list[RootGaps], answer: Approval) -> None:
    with owner_log.recording_an_answer(answer):
        gap_question.accept([each.root for each in gaps], answer)


def _remember(rule: Rule, answer: Approval) -> None:
    with owner_log.recording_an_answer(answer):
        rules.remember(rule)


async def _withdraw_once_changed(request: PendingCommand) -> None:
    with listening(supervisor.config_changed) as listener:
        while True:
            with suppress(DatabaseError):
                try:
                    await pools.slow(_as_shown, request)
                except BridgeError as error:
                    await withdraw(request, error.cause)
            await listener.wait()


def _as_shown(request: PendingCommand) -> Permit:
    """Decide on the command afresh, and raise unless it would run just as the owner was shown."""
    then = request.permit
    switches.may_run(then.caller)
    now = permits.issue(then.caller, then.line, then.workdir, asked=then.asked, timeout=then.timeout)
    same_start = (now.workdir, now.words) == (then.workdir, then.words)
    if not same_start or _rights(now) != _shown_rights(request):
        raise BridgeError("approval_lapsed", "Its folder, program or rights are no longer those that were shown.")
    return now
