"""What a client does often must not read more rows as its ledger grows. SQLite's steps are counted, not timed."""

import pytest
from django.db.models import Q

from a2a.dispatch.dispatcher import EVERY_TASK
from a2a.ledger import conversations, queries, queue, submit
from a2a.ledger.conversations import OWNER
from a2a.ledger.states import State
from a2a.ledger.submit import Submission
from a2a.models import ChainLink, Conversation, Kind, Task
from a2a.protocol import wire
from a2a.protocol.server import chains
from a2a.workers import lifecycle
from tests.support.steps import steps_of

ROWS = 2000
WORK = {
    "newest": lambda: queries.newest(queries.own(OWNER, "", None), 5, 10),
    "by state": lambda: queries.newest(queries.own(OWNER, "", State.FAILED), 5, 10),
    "by key": lambda: queries.newest(queries.own(OWNER, "k7", None), 5, 10),
    "by key and state": lambda: queries.newest(queries.own(OWNER, "k7", State.COMPLETED), 5, 10),
    "by id": lambda: queries.find(OWNER, "bt-7"),
    "a conversation": lambda: conversations.find(OWNER, "k7", ""),
    "a new task": lambda: submit.submit(Submission(OWNER, "Hello.", conversation_key="new", idempotency_key="new")),
    "the next to go": lambda: queue.ready((), EVERY_TASK),
    "a new worker": lambda: lifecycle._record_spawn(OWNER, "/", "Work."),
    "a quick task": lambda: submit.submit_job(submit.JobSubmission(OWNER, "Hurry.", Kind.QUICK), Q()),
    "workers": lambda: lifecycle.latest_runs(OWNER),
    "an A2A context": lambda: chains.page(OWNER, wire.ListRequest(context_id="c7")),
    "an A2A context by state": lambda: chains.page(
        OWNER, wire.ListRequest(context_id="c7", status=wire.TaskState.COMPLETED)
    ),
}


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_everyday_work_takes_fewer_steps_than_there_are_tasks():
    held = {"holder": OWNER.name}
    made = Conversation.objects.bulk_create(Conversation(**held, key=f"k{n}", context_id=f"c{n}") for n in range(ROWS))
    tasks = Task.objects.bulk_create(
        Task(**held, conversation=each, public_id=f"bt-{n}", kind=Kind.A2A, fingerprint=str(n), state=State.COMPLETED)
        for n, each in enumerate(made)
    )
    ChainLink.objects.bulk_create(ChainLink(task=task, chain_id=task.public_id) for task in tasks)
    assert {name: steps for name, work in WORK.items() if (steps := steps_of(work)) > ROWS} == {}
