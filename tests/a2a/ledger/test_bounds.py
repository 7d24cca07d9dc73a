"""Deadlines, the bound on the queue, retention, and what counts as evidence."""

import asyncio
from datetime import timedelta

import pytest
from django.utils import timezone

from a2a import backends, task_json
from a2a.backend_interface import Evidence, Turn
from a2a.dispatch import cancellation, dispatcher, recovery
from a2a.ledger import conversations, queries, retention, transitions
from a2a.ledger import submit as ledger_submit
from a2a.ledger.conversations import OWNER, Holder
from a2a.ledger.states import NotTaken, Outcome, State
from a2a.ledger.submit import Submission
from a2a.models import Conversation, Task
from hermesbridge.errors import BridgeError

pytestmark = pytest.mark.django_db

DOWN, BUSY = NotTaken("a2a_unreachable", "Down."), NotTaken("a2a_rate_limited", "Busy.", busy=True)


def submit(holder=OWNER, **more):
    return ledger_submit.submit(Submission(holder, "Hello.", **more))[0]


def ended(outcome, **more):
    task = submit(**more)
    transitions.record_intent(task, "runs", 0)
    transitions.end(task, outcome)
    return task


def pauses(task, *refusals):
    seconds = []
    for refusal in refusals:
        transitions.requeue(task, refusal, "")
        seconds.append(task.next_attempt_at and round((task.next_attempt_at - timezone.now()).total_seconds()))
    return seconds


def test_only_refused_connections_count_towards_the_three_attempts():
    task = submit()
    assert pauses(task, BUSY, BUSY, BUSY, DOWN, DOWN, DOWN) == [2, 4, 8, 16, 30, None]
    assert (task.state, task.prompt) == (State.FAILED, "")


@pytest.mark.parametrize(
    ("refusal", "patient"), [(BUSY, False), (DOWN, True), (NotTaken("a2a_auth", "New key.", expected_back=True), False)]
)
def test_a_busy_or_restarting_hermes_and_a_patient_task_get_ten_minutes(refusal, patient):
    task = submit(patient=patient)
    assert None not in pauses(task, *[refusal] * 6)
    task.first_refused_at -= timedelta(minutes=10)
    transitions.requeue(task, refusal, "")
    assert (task.state, task.error_code) == (State.FAILED, refusal.code)


def test_a_task_that_hermes_never_took_says_so_and_how_to_try_again():
    failed, cancelled = submit(idempotency_key="once"), submit()
    pauses(failed, DOWN, DOWN, DOWN)
    assert "new idempotency_key" in task_json.task_json(failed)["error"]["message"]
    transitions.request_cancel(cancelled)
    assert "before it was sent" in cancellation.explain(cancelled)


def test_a_full_queue_refuses_only_its_holder_and_still_replays():
    first = submit(idempotency_key="first")
    for _ in range(ledger_submit.MAX_QUEUED - 1):
        submit()
    with pytest.raises(BridgeError) as refused:
        submit()
    assert (refused.value.code, refused.value.retryable) == ("queue_full", True)
    assert submit(idempotency_key="first") == first
    assert submit(Holder("molecule")).state == State.QUEUED


def test_retention_takes_finished_records_and_leaves_what_is_in_use():
    done = Outcome(State.COMPLETED, "Done.")
    for names in ({}, {"conversation_key": "named"}, {"conversation_key": "closed"}):
        ended(done, **names)
    conversations.close(Conversation.objects.filter(key="closed"))
    kept = [submit(conversation_key="queued"), ended(Outcome.unknown("Lost."), conversation_key="holding")]
    cutoff = timezone.now()
    kept.append(ended(done, conversation_key="recent"))
    retention.forget_finished(cutoff)
    assert set(Task.objects.all()) == set(kept)
    assert {each.key for each in Conversation.objects.all()} == {"named", "queued", "holding", "recent"}


@pytest.mark.django_db(transaction=True)
def test_with_no_id_evidence_settles_only_the_single_unresolved_task(monkeypatch):
    async def finds_an_answer(_task):
        return Evidence(Outcome(State.COMPLETED, "Whose?", source="transcript"))

    async def look(task):
        await recovery.refresh(task)
        if resting := recovery._rested.get(task.pk):
            await resting.wait()

    monkeypatch.setattr(backends.named("runs"), "recover", finds_an_answer)
    monkeypatch.setattr(recovery, "GAP_SECONDS", 0)
    first, second = (ended(Outcome.unknown("Lost."), conversation_key="both") for _ in range(2))
    asyncio.run(look(second))
    assert queries.fresh(second).state == State.OUTCOME_UNKNOWN
    transitions.request_cancel(first)
    asyncio.run(look(second))
    assert queries.fresh(second).result == "Whose?"


@pytest.mark.django_db(transaction=True)
def test_a_connection_that_breaks_before_the_claim_is_tried_again_later(monkeypatch):
    async def breaks(_claim):
        return Outcome.unknown("The connection failed.")

    async def prepare(_task):
        return Turn(breaks)

    monkeypatch.setattr(backends.named("runs"), "prepare", prepare)
    task = submit(backend="runs")
    assert asyncio.run(dispatcher._send(task)) is None
    task = queries.fresh(task)
    assert (task.state, task.prompt, task.next_attempt_at > timezone.now()) == (State.QUEUED, "Hello.", True)


def test_time_spent_waiting_for_a_slot_does_not_count_against_a_restarting_hermes():
    restarting, long_ago = NotTaken("a2a_unreachable", "Down.", expected_back=True), timezone.now() - timedelta(hours=1)
    patient, refused_before = submit(patient=True), submit()
    patient.created_at = refused_before.first_refused_at = refused_before.next_attempt_at = long_ago
    assert pauses(patient, restarting) == pauses(refused_before, restarting) == [2]


def test_only_turns_that_hermes_may_have_had_use_the_budget():
    terms = {"conversation_key": "budget", "max_turns": 1}
    pauses(submit(**terms), DOWN, DOWN, DOWN)
    transitions.request_cancel(submit(**terms))
    ended(Outcome(State.FAILED, error_code="hermes_failed"), **terms)
    with pytest.raises(BridgeError, match="has used its 1 turns"):
        submit(**terms)


def test_a_row_from_before_the_clock_went_back_does_not_lengthen_a_hold():
    task = ended(Outcome.unknown("Cut."))
    Task.objects.update(held_until=timezone.now())
    transitions.review_hold(task, timezone.now() + timedelta(hours=1))
    assert queries.fresh(task).held_until is None
