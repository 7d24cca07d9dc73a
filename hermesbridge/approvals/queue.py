"""Looking at the queue, and answering. It works from any process, since an answer travels through the database."""

import time
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from hermesbridge import notifications, retention
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program, visible
from hermesbridge.lib.notifier import Notifier
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Approval
from hermesbridge.storage import data_folder

State = Approval.State
Choice = Approval.Choice

IN_ADMIN, IN_TERMINAL = "the owner, in the admin", "the owner, in the terminal"
ANSWER_SECONDS = 15
"""How long the owner waits to hear what came of an answer."""
MAX_STANDING_MINUTES = 24 * 60

changed = Notifier()
"""This process has written to the queue."""


def waiting() -> QuerySet[Approval]:
    """Select what waits for an answer, the oldest first."""
    return Approval.objects.filter(state=State.WAITING, lapses_at__gt=timezone.now()).order_by("id")


def waiting_for_terminal() -> QuerySet[Approval]:
    """Select what waits, leaving out what a killed server had no time to withdraw."""
    return waiting() if data_folder.running_server() else waiting().filter(outlives_server=True)


def count() -> int:
    return waiting().count()


def find(approval_id: str) -> Approval:
    if approval := Approval.objects.filter(public_id=encodable(approval_id.strip().lower())).first():
        return approval
    cause, remedy = f"There is no approval {clip(approval_id, 80)!r}.", f"`{program.NAME} approvals` lists what waits."
    raise BridgeError("approval_not_found", cause, remedy, status=404)


def answer(approval_id: str, choice: Choice, by: str, minutes: int | None = None) -> Approval:
    """Answer one request, and block until its source has acted on that. Raise unless it did as asked.

    With `minutes`, a yes also answers the requests like it, for so long.
    """
    return wait_for_effect(give(approval_id, choice, by, minutes), choice)


def wait_for_effect(approval: Approval, choice: Choice) -> Approval:
    """Block until the request's source has acted on the answer that was given. Raise unless it did as asked."""
    row, deadline = Approval.objects.filter(pk=approval.pk), time.monotonic() + ANSWER_SECONDS
    while (approval := row.get()).is_open and approval.choice:
        if time.monotonic() > deadline:
            if row.filter(state=State.WAITING).update(choice="", answered_by=""):
                cause = f"Nothing took the answer to {named(approval)}, so it was taken back."
                raise BridgeError("bridge_unavailable", cause, f"See `{program.NAME} status`.", status=503)
            raise BridgeError("approval_unconfirmed", outcome(approval), "Do not answer it again.", status=504)
        time.sleep(0.02)
    if approval.is_open:
        raise BridgeError("approval_not_passed_on", f"{named(approval)} still waits.", approval.note, status=409)
    if approval.state == State.UNCONFIRMED:
        raise BridgeError("approval_unconfirmed", outcome(approval), "Do not answer it again.", status=504)
    if approval.state != (State.DENIED if choice == Choice.DENY else State.APPROVED):
        raise _not_pending(approval)
    if approval.stands_until:
        alike = waiting().filter(likeness=approval.likeness, choice="")
        alike.update(choice=Choice.ONCE, answered_by=by_the_yes_to(approval))
    return approval


def by_the_yes_to(standing: Approval) -> str:
    return f"the owner's yes to {standing}"


def give(approval_id: str, choice: Choice, by: str, minutes: int | None = None) -> Approval:
    """Leave an answer for the request's source to find. Of two answers, only the first counts."""
    approval = find(approval_id)
    if approval.is_open and not (approval.outlives_server or data_folder.running_server()):
        approval.state, approval.note = State.WITHDRAWN, "The bridge stopped."
        raise _not_pending(approval)
    unanswered = waiting().filter(pk=approval.pk, choice="")
    if not unanswered.exists():
        raise _not_pending(find(approval_id))  # It may have ended since it was read.
    if choice != Choice.DENY and not approval.can_approve:
        cause = f"It is no longer certain that a yes would reach {named(approval)}, so none was sent."
        raise BridgeError("approval_expired", cause, "Deny it or let it lapse, then have it tried again.", status=409)
    if choice == Choice.ALWAYS and not approval.rule:
        cause = f"No rule can stand for {named(approval)}, which still waits."
        raise BridgeError("approval_once_only", cause, "Approve it once, or deny it.", status=409)
    stands_until = None if minutes is None else _end_of_standing(approval, minutes)
    if not unanswered.update(choice=choice, answered_by=by, note="", stands_until=stands_until):
        raise _not_pending(find(approval_id))
    changed.notify()
    return approval


def _end_of_standing(approval: Approval, minutes: int) -> datetime:
    if not 1 <= minutes <= MAX_STANDING_MINUTES:
        cause = f"A yes can stand for 1 to {MAX_STANDING_MINUTES:,} minutes, so {named(approval)} still waits."
        raise BridgeError("invalid_value", cause, "Give a number in that range.")
    if not approval.likeness:
        cause = f"You are asked each time about the likes of {named(approval)}, which still waits."
        raise BridgeError("approval_once_only", cause, "Approve it once, or deny it.", status=409)
    return timezone.now() + timedelta(minutes=minutes)


def named(approval: Approval) -> str:
    """Name a request by its command and its client, for a message."""
    return f"“{clip(visible.one_line(approval.command[:121]), 120)}” for {approval.client} ({approval})"


def outcome(approval: Approval) -> str:
    """Say in a sentence or two what has become of a request."""
    if approval.state == State.APPROVED and approval.stands_until:
        sooner = " or its task's end" if approval.task else ""
        said = f"Approved, with the like of it until {approval.stands_until.astimezone():%H:%M}{sooner}:"
    elif approval.state == State.APPROVED:
        said = "Approved from now on:" if approval.choice == Choice.ALWAYS else "Approved once:"
    elif approval.is_open and approval.choice:
        said = "Answered, and not yet confirmed:"
    elif approval.state == State.UNCONFIRMED:
        said = "Answered, but never confirmed:"
    else:
        said = f"{approval.current_state.capitalize()}:"
    return f"{said} {named(approval)}. {approval.note}".rstrip()


def url_of(approval: Approval) -> str:
    return notifications.full_url(approval.get_absolute_url())


def for_client(approval: Approval) -> dict[str, str]:
    """Give the `approval` of a tool's reply."""
    return {"approval_id": approval.public_id, "url": url_of(approval), "lapses_at": approval.lapses_at.isoformat()}


def as_json(approval: Approval) -> dict[str, Any]:
    return {
        "id": approval.public_id,
        "client": approval.client,
        "command": approval.command,
        "diff": approval.diff or None,
        "source": approval.source,
        "folder": approval.folder or None,
        "task": approval.task or None,
        "project": approval.project or None,
        "reason": approval.reason,
        "rights": approval.rights,
        "can_approve": approval.can_approve,
        "can_approve_always": approval.can_approve and bool(approval.rule),
        "asked_at": approval.asked_at.isoformat(),
        "lapses_at": approval.lapses_at.isoformat(),
        "url": url_of(approval),
        **approval.links,
    }


def forget(cutoff: datetime) -> None:
    retention.delete(Approval.objects.filter(asked_at__lt=cutoff, lapses_at__lt=timezone.now()))


def _not_pending(approval: Approval) -> BridgeError:
    return BridgeError("approval_not_pending", f"This answer changed nothing. {outcome(approval)}", status=409)
