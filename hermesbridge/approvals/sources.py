"""The queue as an app uses it: put a request in, take its answer, act on that, and say how it ended."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django.db import DatabaseError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from hermesbridge import notifications
from hermesbridge.approvals import queue, trail
from hermesbridge.approvals.queue import State
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib import redaction
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip, digest
from hermesbridge.models import Approval, OAuthGrant, PairedChat
from hermesbridge.storage import copies, database
from hermesbridge.storage.config_cache import cached

POLL_SECONDS = 0.25
"""No notifier reaches the server from the owner's terminal."""
OPEN = (State.WAITING, State.ANSWERING)

WAIT = timedelta(minutes=5)
WAIT_WITH_A_CHAT = timedelta(minutes=30)
TIMED_HERE = (Approval.WORKBENCH, Approval.PATCH, Approval.TOOL, Approval.HOST, Approval.REMOTE)
"""The sources whose requests lapse at `lapse_time`."""


@cached
def _has_a_chat() -> bool:
    return PairedChat.objects.exists()


def wait() -> timedelta:
    return WAIT_WITH_A_CHAT if _has_a_chat() else WAIT


def lapse_time(at_most: timedelta = WAIT_WITH_A_CHAT) -> datetime:
    """Give the time at which a request that is made now lapses. An owner who answers by chat gets longer."""
    return timezone.now() + min(wait(), at_most)


def ask_for(caller: Caller, approval: Approval, likeness: str = "") -> None:
    """Ask about something that a client or its task wants. A yes that still stands answers it at once.

    `likeness` is what two requests must share for one yes to cover both. With none, a yes covers only this one.
    """
    if task := caller.task:
        if task.is_stranger:
            cause = "This needs the owner's approval, and a stranger's task cannot ask for it."
            raise BridgeError("not_allowed", cause, "Go on without it.", status=403)
        name_task(approval, task.id, task.title, task.project)
    name_app(approval, caller.grant_id)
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


def name_app(approval: Approval, grant_id: int | None) -> None:
    """Say in the request which app is behind it, if it came by an OAuth grant."""
    if grant_id and (grant := OAuthGrant.objects.filter(pk=grant_id).first()):
        origin = f"It comes by OAuth grant {grant.pk}, from the app that calls itself “{clip(str(grant.app), 80)}”."
        approval.reason = f"{approval.reason} {origin}".strip()


def ask(approval: Approval) -> None:
    """Save a new request, and tell the owner."""
    approval.save()
    command = redaction.command_line(approval.command) or "a command that the bridge did not see"
    summary = f"{approval.asker} asks to {approval.verb}: {command}"
    notice = ("approval_requested", approval.public_id, approval.client, summary, approval.get_absolute_url())
    transaction.on_commit(lambda: notifications.notify(*notice))
    transaction.on_commit(queue.changed.notify)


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
        taken = overdue and _end(row.filter(state=State.WAITING, choice=""), state=State.LAPSED)
    return row.get() if taken else None


def refusal(approval: Approval, effect: str = "it did not run") -> BridgeError:
    """Tell whoever asked that a request ended without a yes."""
    if approval.state == State.DENIED:
        cause = f"It was denied by {approval.answered_by}, and {effect}."
        return BridgeError("approval_denied", cause, "Do not try it another way. Ask the user what to do.", status=403)
    cause = f"It was withdrawn, and {effect}. {approval.note}"
    if approval.state == State.LAPSED:
        cause = f"The owner did not answer in time, so {effect}."
    return BridgeError("approval_lapsed", cause, "Ask the user before you send it again.", retryable=True, status=403)


def close(approval_id: str, state: State, note: str = "", **more: Any) -> bool:
    """End a request, and say whether it was still open."""
    row = Approval.objects.filter(public_id=approval_id, state__in=OPEN)
    closed = _end(row, state=state, note=clip(note, 1000), **more)
    transaction.on_commit(queue.changed.notify)
    return bool(closed)


def withdraw(approval_id: str, why: str) -> bool:
    """End a request whose answer nobody has taken, and say whether there was one."""
    row = Approval.objects.filter(public_id=approval_id, state=State.WAITING)
    withdrawn = _end(row, state=State.WITHDRAWN, note=clip(why, 1000))
    transaction.on_commit(queue.changed.notify)
    return bool(withdrawn)


def hand_back(approval_id: str, why: str) -> None:
    """Let a request wait again, since its answer could not be acted on."""
    row = Approval.objects.filter(public_id=approval_id, state=State.ANSWERING)
    row.update(state=State.WAITING, choice="", answered_by="", note=clip(why, 1000))
    transaction.on_commit(queue.changed.notify)


def settle_after_restart() -> None:
    """End what the last server left. An answer that it had taken may or may not have been acted on."""
    taken = Approval.objects.filter(state=State.ANSWERING)
    unconfirmed = {"state": State.UNCONFIRMED, "note": "The bridge stopped while it acted on the answer."}
    _end(taken.filter(outlives_server=False), **unconfirmed)
    # Its source may put one of these to the owner again, who must then see all of it.
    taken.update(**unconfirmed, ended_at=timezone.now())
    trail.settle()
    left = Approval.objects.filter(state=State.WAITING)
    _end(left.filter(outlives_server=False), state=State.WITHDRAWN, note="The bridge restarted.")
    _end(left.filter(lapses_at__lte=timezone.now()), state=State.LAPSED)


def erase_secrets_of_unconfirmed(_cutoff: datetime) -> None:
    """Erase what `settle_after_restart` left whole, once it can no longer be asked again."""
    _erase_secrets(Approval.objects.filter(state=State.UNCONFIRMED, lapses_at__lt=timezone.now()))


def _end(requests: QuerySet[Approval], **fields: Any) -> int:
    """End these requests, and count them. The owner needed to see their secrets only while they waited."""
    if not (ids := list(requests.values_list("pk", flat=True))):
        return 0
    with transaction.atomic():
        ended = requests.update(ended_at=timezone.now(), **fields)
        _erase_secrets(Approval.objects.filter(pk__in=ids).exclude(state__in=OPEN))
        trail.settle()
    return ended


def _erase_secrets(requests: QuerySet[Approval]) -> None:
    for pk, command, diff in list(requests.values_list("pk", "command", "diff")):
        kept = redaction.command_line(command)
        if diff or kept != command:
            Approval.objects.filter(pk=pk).update(command=kept, diff="")
            transaction.on_commit(_empty_the_log, robust=True)


def _empty_the_log() -> None:
    """The database's write-ahead log still has the erased text."""
    database.checkpoint(0.2)


def withdraw_open_requests() -> None:
    """Close what was open when the data folder was copied, since a yes may be used only once."""
    for approval_id in list(Approval.objects.filter(state__in=OPEN).values_list("public_id", flat=True)):
        close(approval_id, queue.State.WITHDRAWN, copies.REASON)
