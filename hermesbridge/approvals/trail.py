"""A call that was answered before the owner had decided gets its outcome on the audit trail afterwards."""

from hermesbridge.lib.text import clip
from hermesbridge.models import Approval, AuditRecord

State = Approval.State

_ENDINGS: dict[str, tuple[str, str]] = {
    State.APPROVED: (AuditRecord.OK, "It was approved by {by}."),
    State.DENIED: ("approval_denied", "It was denied by {by}."),
    State.LAPSED: ("approval_lapsed", "The owner did not answer in time."),
    State.WITHDRAWN: ("approval_withdrawn", "Its request was withdrawn."),
    State.UNCONFIRMED: ("approval_unconfirmed", "It was answered by {by}, and what came of that is not known."),
}


def settle() -> None:
    """Give each waiting record whose request has ended its outcome.

    Either may be written first, so whoever writes one of them calls this, in the same transaction.
    """
    waiting = AuditRecord.objects.filter(outcome=AuditRecord.WAITING)
    asked = set(waiting.order_by().values_list("links__approval_id", flat=True))
    for approval in Approval.objects.filter(public_id__in=asked, state__in=_ENDINGS):
        outcome, sentence = _ENDINGS[approval.state]
        detail = clip(f"{sentence.format(by=approval.answered_by)} {approval.note}".strip(), 1000)
        waiting.filter(links__approval_id=approval.public_id).update(outcome=outcome, detail=detail)
