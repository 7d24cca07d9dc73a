"""The queue as an app uses it: put a request in, take its answer, act on that, and say how it ended."""

from contextlib import suppress
from typing import Any

from django.db import DatabaseError, transaction
from django.utils import timezone

from hermesbridge import notifications
from hermesbridge.approvals import queue
from hermesbridge.approvals.queue import State
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip, digest
from hermesbridge.models import Approval

POLL_SECONDS = 0.25
"""No notifier reaches the server from the owner's terminal."""
OPEN = (State.WAITING, State.ANSWERING)


def ask_for(caller: Caller, approval: Approval, likeness: str = "") -> None:
    """Ask about something that a client or its task wants. A yes that still stands answers it at once.

    `likeness` is what two requests must share for one yes to cover both. With none, a yes covers only this one.
    """
    if task := caller.task:
        if task.is_stranger:
            cause = "This needs the owner's approval, and a stranger's task cannot ask for it."
            raise BridgeError("not_allowed", cause, "Go on without it.", status=403)
        name_task(approval, task.id, task.title, task.project)
    if likeness:
        approval.likeness = digest(repr((approval.source, caller.token_hash, caller.grant_id, likeness)))
        alike = Approval.objects.filter(likeness=approval.likeness, state=State.APPROVED)
        if standing := alike.filter(stands_until__gt=timezone.now()).first():
            approval.choice, approval.answered_by = Approval.Choice.ONCE, queue.by_the_yes_to(standing)
            approval.save()
            return
    ask(approval)


def name_task(approval: Approval, task_id: str, title: str, project: str) -> None:
    approval.links |= {"bridge_task_id": task_id}
    approval.task, approval.project = f"{title} ({task_id})" if title else task_id, project


def ask(approval: Approval) -> None:
    """Save a new request, and tell the owner."""
    approval.save()
    summary = f"{approval.asker} asks to run: {approval.command or 'a command that the bridge did not see'}"
    notice = ("approval_requested", approval.public_id, approval.client, summary, approval.get_absolute_url())
    transaction.on_commit(lambda: notifications.notify(*notice))


async def next_answer(approval_id: str) -> Approval:
    """Wait until the request has an answer, which is then the caller's alone, or until it is over without one.

    A request with an answer comes as `ANSWERING`. Follow that with `close` or `hand_back`.
    """
    with listening(queue.changed) as listener:
        while True:
            with suppress(DatabaseError):  # A full disk must not make the owner's answer go unheard for good.
                if approval := await pools.database(_take_answer, approval_id):
                    return approval
            await listener.wait(POLL_SECONDS)


def _take_answer(approval_id: str) -> Approval | None:
    row = Approval.objects.filter(public_id=approval_id)
    approval = row.get()
    if not approval.is_open:
        return approval
    if approval.choice:
        taken = row.filter(state=State.WAITING).exclude(choice="").update(state=State.ANSWERING)
    else:
        overdue = approval.lapses_at <= timezone.now()
        taken = overdue and row.filter(state=State.WAITING, choice="").update(state=State.LAPSED, **_now())
    return row.get() if taken else None


def close(approval_id: str, state: State, note: str = "", **more: Any) -> bool:
    """End a request, and say whether it was still open."""
    row = Approval.objects.filter(public_id=approval_id, state__in=OPEN)
    closed = row.update(state=state, note=clip(note, 1000), **_now(), **more)
    transaction.on_commit(queue.changed.notify)
    return bool(closed)


def withdraw(approval_id: str, why: str) -> bool:
    """End a request whose answer nobody has taken, and say whether there was one."""
    row = Approval.objects.filter(public_id=approval_id, state=State.WAITING)
    withdrawn = row.update(state=State.WITHDRAWN, note=clip(why, 1000), **_now())
    transaction.on_commit(queue.changed.notify)
    return bool(withdrawn)


def hand_back(approval_id: str, why: str) -> None:
    """Let a request wait again, since its answer could not be acted on."""
    row = Approval.objects.filter(public_id=approval_id, state=State.ANSWERING)
    row.update(state=State.WAITING, choice="", answered_by="", note=clip(why, 1000))


def settle_after_restart() -> None:
    """End what the last server left. An answer that it had taken may or may not have been acted on."""
    taken = Approval.objects.filter(state=State.ANSWERING)
    taken.update(state=State.UNCONFIRMED, note="The bridge stopped while it acted on the answer.", **_now())
    left = Approval.objects.filter(state=State.WAITING)
    left.filter(outlives_server=False).update(state=State.WITHDRAWN, note="The bridge restarted.", **_now())
    left.filter(lapses_at__lte=timezone.now()).update(state=State.LAPSED, **_now())


def _now() -> dict[str, Any]:
    return {"ended_at": timezone.now()}
