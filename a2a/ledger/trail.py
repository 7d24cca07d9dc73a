"""A call that was answered while its task ran gets the task's failure on the audit trail afterwards.

The record or the failure may be written first, so each looks for the other, in its own transaction.
"""

from collections.abc import Iterable
from typing import Any

from a2a.ledger.states import State
from a2a.models import Task
from hermesbridge.lib import redaction
from hermesbridge.lib.text import clip
from hermesbridge.links import Ids
from hermesbridge.models import AuditRecord

_STARTING = ("hermes_chat", "quick_task", "lead_delegate", "a2a.SendMessage", "a2a.SendStreamingMessage")
_FAILURES = (State.FAILED, State.REJECTED)


def settle(task: Task, **_: Any) -> None:
    if task.state not in _FAILURES:
        return
    since = AuditRecord.objects.filter(at__gte=task.created_at, tool__in=_STARTING, outcome=AuditRecord.OK)
    detail = redaction.secrets_in(f"Its task failed later. {task.error_message}".strip())
    records = since.filter(links__bridge_task_id=task.public_id)
    records.update(outcome=clip(task.error_code or task.state, 64), detail=clip(detail, 1000))


def settle_calls(calls: Iterable[tuple[str, Ids]]) -> None:
    started = {links.get("bridge_task_id") for tool, links in calls if tool in _STARTING}
    for task in Task.objects.filter(public_id__in=started, state__in=_FAILURES):
        settle(task)
