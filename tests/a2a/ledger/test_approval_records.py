"""What a task's timeline says of an answer that a stop cut off."""

import time

import pytest

from a2a.approvals import records
from a2a.approvals.mirror import Request
from a2a.ledger import intake, queries, steps, transitions
from a2a.ledger.holders import Holder
from a2a.ledger.outcomes import Outcome
from a2a.ledger.states import State
from a2a.models import Task
from hermesbridge.approvals import queue, sources
from hermesbridge.auth import clients


@pytest.mark.parametrize("seen_to_end", [False, True])
def test_an_answer_that_a_stop_cut_off_is_in_the_timeline_once(owner, seen_to_end):
    intake.submit(intake.Submission(Holder.of(clients.as_caller(clients.add("coder", []))), "Tidy up."))
    task = Task.objects.get()
    transitions.record_intent(task, "runs", 0)
    transitions.record_acceptance(task, "run_1")
    request = Request("rm -rf build", "recursive delete", time.time(), time.time() + 60)
    assert records.show(task, request, {"approval_id": request.id, "approve_by": None}, True)
    records.note_answer(request, "coder", approve=True)
    records.show(task, None, None, False)  # The stream told of the answer before Hermes's reply came.
    sources.settle_after_restart()
    if seen_to_end:
        records.end(queries.fresh(task), request, queue.State.LAPSED)
    transitions.end(task, Outcome(State.COMPLETED, "Done."))
    told = [event.name for event in task.events.order_by("pk") if "approval" in event.name]
    assert (told, task.refused_approvals) == (["approval_requested", "approval_unconfirmed"], [])


def test_a_task_keeps_no_secret_of_a_command_that_hermes_asked_about(owner):
    intake.submit(intake.Submission(Holder.of(clients.as_caller(clients.add("coder", []))), "Deploy."))
    task, line = Task.objects.get(), "API_TOKEN=hunter2 ./deploy"
    transitions.record_intent(task, "runs", 0)
    transitions.record_acceptance(task, "run_1")
    steps.started(task, "terminal", line, 1)
    steps.save(task)
    request = Request(line, "a script", time.time(), time.time() + 60)
    records.show(task, request, {"approval_id": request.id, "approve_by": None}, True)
    assert queue.find(request.id).command == line
    records.end(queries.fresh(task), request, queue.State.DENIED, "the owner")
    kept = str([*Task.objects.values(), *task.events.values(), queue.find(request.id).command])
    assert ("hunter2" in kept, kept.count("API_TOKEN=[secret] ./deploy")) == (False, 4)
