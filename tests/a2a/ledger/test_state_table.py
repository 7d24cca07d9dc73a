"""Seeded walks over the ledger: every operation, in any order, from objects that may be stale."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from a2a.dispatch.dispatcher import EVERY_TASK
from a2a.ledger import queries, queue, submit, transitions
from a2a.ledger.conversations import OWNER
from a2a.ledger.states import FINAL, IN_FLIGHT, TRANSITIONS, NotTaken, Outcome, State
from a2a.ledger.submit import Submission
from a2a.models import DelegationSettings, Task

CAP = 2
LONG_AGO = timezone.now() - timedelta(hours=1)


class Walk:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tasks, self.moves, self.held_by_hermes = [], set(), Counter()

    def step(self):
        live = Task.objects.exclude(state__in=FINAL).values_list("pk", flat=True)
        if len(live) < 4:
            key = self.random.choice("abc")
            self.tasks.append(submit.submit(Submission(OWNER, "a prompt", conversation_key=key))[0])
        task = self.random.choice([*self.tasks[-3:], *(task for task in self.tasks if task.pk in live)])
        before = self.rows()
        operations = [self.dispatch, self.dispatch, self.accept, self.refuse, self.lose, self.age]
        self.random.choice([*operations, self.end, self.end, transitions.request_cancel])(task)
        self.check(before, self.rows())

    def rows(self):
        return {task.pk: task for task in Task.objects.filter(pk__in=[task.pk for task in self.tasks[-40:]])}

    def dispatch(self, stale):
        carried = set(queries.running().values_list("pk", flat=True))
        assert {task.pk for task in queue.ready((), EVERY_TASK, paused=True)[0]} == carried
        for task in queue.ready(carried, EVERY_TASK)[0]:
            ahead = task.conversation.tasks.filter(pk__lt=task.pk).exclude(state__in=FINAL)
            assert all(each.state == State.OUTCOME_UNKNOWN and not each.held_until for each in ahead)
            assert Task.objects.filter(state__in=IN_FLIGHT).count() < CAP
            assert transitions.record_intent(task, "runs", 0)
            self.held_by_hermes[task.pk] += 1
        if queries.fresh(stale).state != State.QUEUED:
            assert not transitions.record_intent(stale, "runs", 0)

    def accept(self, task):
        transitions.record_acceptance(task, f"run_{task.pk}")

    def refuse(self, task):
        if queries.fresh(task).state == State.SUBMITTED:
            self.held_by_hermes[task.pk] -= 1
        task.prompt = "a prompt"
        transitions.requeue(task, NotTaken("a2a_unreachable", "No.", busy=self.random.random() < 0.5), "")

    def lose(self, task):
        transitions.end(task, Outcome.unknown("Lost."))

    def end(self, task):
        transitions.end(task, Outcome(self.random.choice(sorted(FINAL)), f"result {self.random.random()}"))

    def age(self, task):
        Task.objects.exclude(next_attempt_at=None).update(next_attempt_at=LONG_AGO)
        Task.objects.filter(pk=task.pk).exclude(held_until=None).update(held_until=LONG_AGO)
        transitions.review_hold(task, None)

    def check(self, before, after):
        for pk, task in after.items():
            was = before[pk]
            if was.state != task.state:
                self.moves.add((was.state, task.state))
            if was.state in FINAL:
                assert (task.state, task.result, task.updated_at) == (was.state, was.result, was.updated_at)
            assert bool(task.prompt) == (task.state == State.QUEUED)
            assert task.held_until is None or task.state == State.OUTCOME_UNKNOWN
            assert self.held_by_hermes[pk] <= (task.state != State.QUEUED)


@pytest.mark.django_db
@pytest.mark.slow
def test_walks_make_every_move_in_the_table_and_no_other(monkeypatch):
    monkeypatch.setattr(queue, "delegation_settings", lambda: DelegationSettings(max_concurrent_tasks=CAP))
    table = {(source, target) for source, targets in TRANSITIONS.items() for target in targets}
    walk = Walk(seed=4)
    for _ in range(900):
        walk.step()
    assert walk.moves == table


def test_nothing_leads_back_to_the_queue_once_hermes_may_have_the_task():
    assert [source for source, targets in TRANSITIONS.items() if State.QUEUED in targets] == [State.SUBMITTED]
    assert [source for source, targets in TRANSITIONS.items() if State.SUBMITTED in targets] == [State.QUEUED]
    assert {source for source, targets in TRANSITIONS.items() if not targets} == FINAL
