"""The audit record of the call that started a task shows that the task failed."""

import pytest
from asgiref.sync import async_to_sync

from a2a.ledger import submit, transitions
from a2a.ledger.conversations import OWNER
from a2a.ledger.states import Outcome, State
from a2a.ledger.submit import Submission
from hermesbridge.gate import audit
from hermesbridge.models import AuditRecord


@pytest.mark.parametrize("is_recorded_first", [True, False])
def test_only_the_call_that_started_a_failed_task_gets_its_error(owner, is_recorded_first):
    failing, other = (submit.submit(Submission(OWNER, "a prompt", conversation_key=key))[0] for key in "ab")
    for tool, task in (("hermes_chat", failing), ("hermes_task_get", failing), ("quick_task", other)):
        audit.note("desk", tool, "", AuditRecord.OK, 0, links={"bridge_task_id": task.public_id})
    if is_recorded_first:
        async_to_sync(audit.flush)()
    transitions.end(failing, Outcome(State.FAILED, error_code="hermes_failed", error_message="No credit."))
    async_to_sync(audit.flush)()
    assert list(AuditRecord.objects.filter(client="desk").order_by("pk").values_list("outcome", "detail")) == [
        *(("hermes_failed", "Its task failed later. No credit."), ("ok", ""), ("ok", ""))
    ]
