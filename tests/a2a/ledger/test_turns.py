"""Holders take turns at the task slots."""

import pytest
from django.db.models import Q

from a2a.ledger import submit, transitions
from a2a.ledger.conversations import Holder
from a2a.ledger.queue import ready
from a2a.ledger.states import Outcome, State
from hermesbridge import config
from hermesbridge.auth import clients


def queue(name, count):
    holder = Holder.of(clients.as_caller(clients.add(name, [])))
    for _ in range(count):
        submit.submit(submit.Submission(holder, name))


def send(running):
    """Send what may go, and say whose it is."""
    tasks, _ = ready({task.pk for task in running}, Q())
    names = "".join(task.prompt for task in tasks)
    for task in tasks:
        assert transitions.record_intent(task, "runs", 0)
    running += tasks
    return names


@pytest.mark.parametrize(("slots", "order"), [(1, "a b c a b a"), (4, "aaaa b c a b a")])
def test_a_lone_client_has_every_slot_and_a_freed_one_goes_to_who_has_least(owner, slots, order):
    config.change({"max_concurrent_tasks": slots})
    queue("a", 10)
    sent = [send(running := [])]
    queue("b", 2)
    queue("c", 1)
    for _ in range(5):
        transitions.end(running.pop(0), Outcome(State.COMPLETED, "Done."))
        sent.append(send(running))
    assert " ".join(sent) == order
