"""What a task's timeline says of an answer that a stop cut off."""

import time

import pytest

from a2a.gateway import approval_tracker
from a2a.gateway.approval_queue import RunRequest
from a2a.ledger import events, queries, submit, transitions
from a2a.ledger.conversations import Holder
from a2a.ledger.states import Outcome, State
from a2a.models import Task
from hermesbridge.approvals import queue, sources
from hermesbridge.auth import clients


@pytest.mark.parametrize("seen_to_end", [False, True])
def test_an_answer_that_a_stop_cut_off_is_in_the_timeline_once(owner, seen_to_end):
    submit.submit(submit.Submission(Holder.of(clients.as_caller(clients.add("coder", []))), "Tidy up."))
    task = Task.objects.get()
    transitions.record_intent(task, "runs", 0)
    transitions.record_acceptance(task, "run_1")
    request = RunRequest("rm -rf build", "recursive delete", time.time(), time.time() + 60)
    assert approval_tracker.store_request(task, request, {"approval_id": request.id, "approve_by": None}, True)
    approval_tracker.store_answer(request, "coder", approve=True)
    approval_tracker.store_request(task, None, None, False)  # The stream told of the answer before Hermes's reply came.
    sources.settle_after_restart()
    if seen_to_end:
        approval_tracker.store_ending(queries.fresh(task), request, queue.State.LAPSED)
    transitions.end(task, Outcome(State.COMPLETED, "Done."))
    told = [event.name for event in task.events.order_by("pk") if "approval" in event.name]
    assert (told, task.refused_approvals) == (["approval_requested", "approval_unconfirmed"], [])


def test_a_task_keeps_no_secret_of_a_command_that_hermes_asked_about(owner):
    submit.submit(submit.Submission(Holder.of(clients.as_caller(clients.add("coder", []))), "Deploy."))
    task, line = Task.objects.get(), "API_TOKEN=hunter2 ./deploy"
    transitions.record_intent(task, "runs", 0)
    transitions.record_acceptance(task, "run_1")
    events.start_step(task, "terminal", line, 1)
    events.save_steps(task)
    request = RunRequest(line, "a script", time.time(), time.time() + 60)
    approval_tracker.store_request(task, request, {"approval_id": request.id, "approve_by": None}, True)
    assert queue.find(request.id).command == line
    approval_tracker.store_ending(queries.fresh(task), request, queue.State.DENIED, "the owner")
    kept = str([*Task.objects.values(), *task.events.values(), queue.find(request.id).command])
    assert ("hunter2" in kept, kept.count("API_TOKEN=[secret] ./deploy")) == (False, 4)
