"""The owner's approval of a client's change to a file that other programs run unasked.

Such a change is held back until the owner has seen its whole diff. It is made as soon as it is approved, and a repeat
of its call gets the result.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from django.db import DatabaseError, transaction

from hermesbridge.approvals import queue, sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access, calls, elicitation
from hermesbridge.gate.arguments import Arguments
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import SwitchCheck
from hermesbridge.lib import visible
from hermesbridge.lib.encoding import encoding_of
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip, encodable
from hermesbridge.links import ids_in
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.access import autorun, switches
from tools.access.known_content import KnownContent
from tools.access.paths import PathAccess
from tools.changes import diffs, journal, summary
from tools.fs import disk
from tools.fs.disk import DiskNode, FileContent, FileWrite, Folder, Symlink

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 200_000
"""The diff of such files is shown whole, and may be this long. That of the change's other files is cut to fit."""
MAX_FILE_BYTES = 1024 * 1024
CALL_SECONDS = 10
"""A call waits for the owner until it has lasted this long."""
MAX_WAITING = 4
MAX_UNCOLLECTED = 16
"""A client may have this many changes waiting, and this many answers that it has not fetched."""
ChangeReply = dict[str, Any]

_DIFF_SECONDS = 3


@dataclass
class NeedsApproval(Exception):
    """A change was not made, because the owner has not said yes to it as it is now."""

    seal: str
    """Stands for every file before and after. Given as `approved`, it lets exactly this change through."""
    diff: str
    results: dict[str, str | None]
    """Each file that other programs run, with the digest that it would have."""


class ChangeAttempt(Protocol):
    """Makes a change under the journal's lock, or raises `Unapproved`."""

    def __call__(self, *, approved: str) -> ChangeReply: ...


@dataclass(eq=False)
class WaitingChange:
    caller: Caller
    call: Arguments | None
    """The call whose repeat gets the outcome. What a command wrote has none."""
    approval: Approval
    results: dict[str, str | None]
    outcome: ChangeReply | BridgeError | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)


_requests: list[WaitingChange] = []


async def make(caller: Caller, call: Arguments, attempt: ChangeAttempt) -> ChangeReply | PromptQuestion:
    """Make a change, asking the owner first if it needs that. A repeat of a call that asked goes on from there."""
    return await resume(caller, call) or await begin(caller, call, attempt, switches.may_patch, time.monotonic())


async def resume(caller: Caller, call: Arguments) -> ChangeReply | None:
    """Answer a repeat of a call that has asked the owner. Any other call gets None."""
    began = time.monotonic()
    await elicitation.pass_on_answer(caller, call)
    request = _find(caller, call)
    if request is None:
        return None
    if isinstance(request.outcome, dict) and not await pools.quick(_still_stands, request):
        _forget(request)  # Its files have changed since, so this is a new wish.
        return None
    return await _collect(request, began)


async def begin(
    caller: Caller, call: Arguments, attempt: ChangeAttempt, switch: SwitchCheck, began: float
) -> ChangeReply | PromptQuestion:
    """Try a change. `switch` raises once it is no longer allowed, and `began` is when its call did."""
    try:
        return await journal.pool(attempt, approved="")
    except NeedsApproval as unapproved:
        request = _find(caller, call) or await _ask(caller, call, unapproved, attempt, switch)
    calls.audit_entry().links["approval_id"] = request.approval.public_id
    if question := elicitation.question(caller, call, request.approval):
        calls.audit_entry().detail = "It was put to the client's own prompt."
        return question
    return await _collect(request, began)


async def ask_about(caller: Caller, attempt: ChangeAttempt, switch: SwitchCheck, why: str) -> WaitingChange:
    """Ask about what a command wrote. `why` is a sentence that names the command."""
    try:
        await journal.pool(attempt, approved="")
    except NeedsApproval as unapproved:
        return await _ask(caller, None, unapproved, attempt, switch, why)
    raise BridgeError("file_changed", "Other programs no longer run those files, so they were written.")


def require_approval(
    writes: Sequence[FileWrite], approved: str, *, removals_count: bool = True, held: Iterable[str] = ()
) -> None:
    """Raise `Unapproved` unless these writes need no yes, or are those that the seal stands for.

    The paths that are `held` back from a command need one in any case.
    """
    files = [write for write in writes if _has_content(write.before) or _has_content(write.after)]
    counted = [write.path for write in files if removals_count or _has_content(write.after)]
    roots = [root.real for root in PathAccess(None).every_root]
    guarded = {*autorun.among(counted, roots), *held}
    if not guarded and not approved:
        return
    states = [(write.path, _state(write.before), _state(write.after)) for write in writes]
    seal = hashlib.sha256(ascii(states).encode()).hexdigest()
    if seal == approved:
        for write in files:
            if write.path in guarded:
                KnownContent(roots).add(write.path, write.after)
        return
    first = [write for write in files if write.path in guarded]
    results = {write.path: write.after.digest if write.after else None for write in first}
    raise NeedsApproval(seal, _diff(first, [write for write in files if write.path not in guarded]), results)


def _has_content(node: DiskNode | None) -> bool:
    return not isinstance(node, Folder | None)


def _state(node: DiskNode | None) -> tuple[str, int | None, bool] | None:
    if node is None:
        return None
    return node.digest, node.mode, disk.is_executable(node)


def _diff(guarded: list[FileWrite], others: list[FileWrite]) -> str:
    deadline = time.monotonic() + _DIFF_SECONDS
    text = ""
    for write in guarded:
        rows = _rows(write, deadline)
        if rows is None or len(text) + len(rows) > MAX_CHARACTERS:
            cause = f"Other programs run {clip(write.path, 300)} unasked, and the change is too large for the owner "
            remedy = f"Send it in parts whose diffs have at most {MAX_CHARACTERS:,} characters, or ask the owner."
            raise BridgeError("too_large", f"{cause}to read. Nothing was changed.", remedy, status=413)
        text += rows
    for shown, write in enumerate(others):
        rows = _rows(write, deadline)
        if rows is None or len(text) + len(rows) > MAX_CHARACTERS:
            text += f"[Other files that change, and are not shown: {len(others) - shown:,}.]"
            break
        text += rows
    return encodable(text.removesuffix("\n"))


def _rows(write: FileWrite, deadline: float) -> str | None:
    """Give one file's diff with nothing left out, or None if the file is too large to compare."""
    old, new = _bytes(write.before), _bytes(write.after)
    if max(len(old), len(new)) > MAX_FILE_BYTES:
        return None
    rows = list(_heading(write))
    old_text, new_text = _as_run(old), _as_run(new)
    if new_text is None:
        rows.append(f"[It becomes {len(new):,} bytes that are not text, and cannot be shown.]")
    else:
        rows += diffs.hunks(old_text or "", new_text, deadline, whole=True)
    return "".join(f"{row}\n" for row in rows)


def _as_run(data: bytes) -> str | None:
    """Decode a file as a shell would see it, or give None if it is binary. A code page could hide a `|` or a `\\`."""
    encoding = encoding_of(data, "utf-8")
    if encoding is None:
        return None
    text = data.decode(encoding.codec, "backslashreplace")
    return None if "\0" in text else text


def _heading(write: FileWrite) -> Iterator[str]:
    name = visible.one_line(write.path)
    yield f"--- {name}" if _has_content(write.before) else "--- /dev/null"
    yield f"+++ {name}" if _has_content(write.after) else "+++ /dev/null"
    if isinstance(write.after, Symlink):
        yield "[It becomes a link.]"
    if disk.is_executable(write.after) and not disk.is_executable(write.before):
        yield "[It becomes executable.]"


def _bytes(node: DiskNode | None) -> bytes:
    """Give what a node holds. Of a stored file that is too large, only enough to tell that."""
    if isinstance(node, Folder | None):
        return b""
    if isinstance(node, Symlink):
        return encodable(f"{node.target}\n").encode()
    if isinstance(node, FileContent):
        return node.data
    data = b""
    for chunk in node.chunks():
        data += chunk
        if len(data) > MAX_FILE_BYTES:
            break
    return data


def _find(caller: Caller, call: Arguments) -> WaitingChange | None:
    return next((each for each in _requests if _origin(each.caller) == _origin(caller) and each.call == call), None)


def _origin(caller: Caller) -> tuple[object, ...]:
    """Give what must be the same for two calls with the same arguments to mean the same."""
    return caller.id, caller.task_id, caller.grant_id, caller.cwd


def _forget(request: WaitingChange) -> None:
    with suppress(ValueError):
        _requests.remove(request)


def _still_stands(request: WaitingChange) -> bool:
    return all(disk.digest_of(path) == digest for path, digest in request.results.items())


async def _collect(request: WaitingChange, began: float) -> ChangeReply:
    entry, approval = calls.audit_entry(), request.approval
    entry.links["approval_id"] = approval.public_id
    while not request.settled.is_set() and not calls.hung_up():
        left = began + CALL_SECONDS - time.monotonic()
        if left <= 0:
            break
        with suppress(TimeoutError):
            await asyncio.wait_for(request.settled.wait(), min(left, 0.25))
    if request.outcome is None:
        entry.detail = "It waits for the owner."
        return {
            "approval": queue.for_client(approval),
            "note": f"Nothing is changed yet: the owner must approve it. {approval.reason} Give the user the url, "
            "then send this same call again to wait for the result.",
        }
    if not calls.hung_up():  # Or else the outcome waits for a call that can deliver it.
        _forget(request)
    if isinstance(request.outcome, BridgeError):
        raise request.outcome
    return request.outcome


async def _ask(
    caller: Caller,
    call: Arguments | None,
    unapproved: NeedsApproval,
    attempt: ChangeAttempt,
    switch: SwitchCheck,
    why: str = "",
) -> WaitingChange:
    own = [each for each in _requests if each.caller.id == caller.id]
    waiting = [each for each in own if each.outcome is None]
    if len(waiting) >= MAX_WAITING:
        cause = f"{MAX_WAITING} of this client's changes wait for the owner, which is the most. Nothing was changed."
        raise BridgeError("too_many_approvals", cause, "Wait for one of them first.", retryable=True, status=429)
    for old in [each for each in own if each.outcome is not None][:-MAX_UNCOLLECTED]:
        _forget(old)
    names, lapses_at = summary.names(list(unapproved.results)), sources.lapse_time()
    approval = Approval(
        source=Approval.PATCH,
        client=caller.name,
        command=clip(f"a change to {names}", 2000),
        diff=unapproved.diff,
        reason=clip(f"Other programs run {names} unasked. {why}".strip(), 1000),
        rights=["What those programs run has all of your rights, and no sandbox."],
        approve_by=lapses_at,
        lapses_at=lapses_at,
    )
    request = WaitingChange(caller, call, approval, unapproved.results)
    _requests.append(request)
    try:
        await pools.database(transaction.atomic(sources.ask_for), caller, approval)
    except BaseException:
        _forget(request)
        raise
    supervisor.spawn(_see_through(request, attempt, unapproved.seal, switch))
    return request


async def _see_through(request: WaitingChange, attempt: ChangeAttempt, seal: str, switch: SwitchCheck) -> None:
    approval_id = request.approval.public_id
    watcher = asyncio.create_task(_withdraw_once_forbidden(request, switch))
    try:
        while (answer := await sources.next_answer(approval_id)).is_open:
            if answer.choice == Choice.DENY:
                await failures.persist(sources.close, approval_id, State.DENIED)
            else:
                await _carry_out(request, attempt, seal)
        request.outcome = request.outcome or sources.refusal(answer, "nothing was changed")
    except asyncio.CancelledError:
        try:
            await pools.database(sources.withdraw, approval_id, "The bridge stopped.")
        except DatabaseError as error:
            logger.warning("Approval %s could not be withdrawn as the bridge stopped: %s", approval_id, error)
        raise
    finally:
        watcher.cancel()
        if request.outcome is None or request.call is None:
            _forget(request)
        request.settled.set()


async def _carry_out(request: WaitingChange, attempt: ChangeAttempt, seal: str) -> None:
    approval = request.approval
    try:
        reply = await journal.pool(attempt, approved=seal)
    except NeedsApproval:
        note = "Its files are no longer as they were shown."
    except Exception as problem:
        if not isinstance(problem, BridgeError):
            logger.exception("%s could not be applied.", approval)
        error = failures.explain(problem)
        if error.retryable:
            why = f"{error.cause} Answer it again once that is no longer so."
            await failures.persist(sources.hand_back, approval.public_id, why)
            return
        note = f"It can no longer be applied as it was shown ({error.code})."
    else:
        request.outcome = reply
        await failures.persist(sources.close, approval.public_id, State.APPROVED, links=approval.links | ids_in(reply))
        return
    await failures.persist(sources.close, approval.public_id, State.WITHDRAWN, note)


async def _withdraw_once_forbidden(request: WaitingChange, switch: SwitchCheck) -> None:
    with listening(supervisor.config_changed) as listener:
        while True:
            with suppress(DatabaseError):  # The next round tries again.
                try:
                    access.require_admitted(request.caller)
                    switch(request.caller)
                except BridgeError as error:
                    await pools.database(sources.withdraw, request.approval.public_id, error.cause)
            await listener.wait(1)  # A task's end is no change of the configuration.
