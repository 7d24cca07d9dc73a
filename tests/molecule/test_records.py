"""Messages and their replies over time, in pytest's own process. Nothing is sent."""

import asyncio
from datetime import timedelta

import pytest
from django.utils import timezone

from a2a.dispatch import cancellation
from a2a.gateway.backend import session_key
from a2a.ledger import queries, transitions
from a2a.ledger.states import NotTaken, Outcome, State
from a2a.models import Conversation, Task
from hermesbridge import config
from identity import peers
from molecule import callbacks, inbox, outbox, wire
from molecule.models import Chat, Delivery, Message

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _set_up(transactional_db):
    config.change({"molecule_profile": "default", "molecule_callback_url": "https://runtime.invalid/reply"})


def accept(chat_id="c", **fields):
    return inbox.accept(wire.parse({"chat_id": chat_id, "content": "hi"} | fields), callbacks.CallbackPolicy())


def ago(**span):
    return timezone.now() - timedelta(**span)


def test_a_message_id_that_comes_again_with_other_content_is_answered():
    tasks = [accept(message_id="1", content=content) for content in ("before the restart", "after it")]
    assert [accept(message_id="1", content=content) for content in ("before the restart", "after it")] == [None, None]
    for task, answer in zip(tasks, "ab", strict=True):
        transitions.record_intent(task, "runs", 0)
        transitions.end(task, Outcome(State.COMPLETED, answer))
    assert list(Delivery.objects.order_by("pk").values_list("message__name", "content")) == [("1", "a"), ("1", "b")]


@pytest.mark.parametrize(("peer", "minutes", "dropped"), [("c", 11, True), ("c", 9, False), ("ada", 11, False)])
def test_a_message_whose_reply_the_stock_runtime_no_longer_takes_spends_no_turn(peer, minutes, dropped):
    config.change({"molecule_enabled": True, "molecule_shared_conversation": True})
    task = accept(peer_id=peer, peer_name=peer)
    Task.objects.update(created_at=ago(minutes=minutes))
    assert asyncio.run(cancellation.cancel_if_forbidden(queries.fresh(task))) == dropped
    assert list(Delivery.objects.values_list("task_state", flat=True)) == ["canceled"] * dropped


def test_a_task_that_settles_later_gets_no_second_reply():
    task = accept()
    transitions.record_intent(task, "runs", 0)
    transitions.record_acceptance(task, "run_1")
    assert transitions.end(task, Outcome.unknown("Lost."))
    assert transitions.end(task, Outcome(State.COMPLETED, "found after all"))
    [delivery] = Delivery.objects.all()
    assert delivery.task_state == "outcome_unknown"


@pytest.mark.parametrize(("was_due", "state"), [(False, "completed"), (True, "outcome_unknown")])
def test_the_reply_to_a_turn_cut_off_while_being_sent_waits_a_moment_for_its_answer(was_due, state):
    task = accept()
    transitions.record_intent(task, "runs", 0)
    transitions.end(task, Outcome.unknown("The bridge stopped."))
    assert outbox.due({})[0] == []
    if was_due:
        Delivery.objects.update(next_attempt_at=ago(seconds=1))
    transitions.end(task, Outcome(State.COMPLETED, "found"))
    [due_reply] = outbox.due({})[0]
    assert (due_reply.reply.state, due_reply.reply.content == "found") == (state, not was_due)


def test_a_sender_reaches_hermes_as_its_mapped_peer_or_as_one_of_its_own_never_the_owners():
    peers.put_peer("boss", owner=True)
    peers.put_account("terminal", "default", "boss")
    peers.put_account("molecule", "known", "lin")
    config.change({"fallback_peer": "boss"})

    def peer(name, peer_name):
        return session_key(accept(name, peer_id=name, peer_name=peer_name)).rpartition(":")[2]

    assert peer("known", "known") == "lin"
    assert peer("u3", "u3") != peer("u4", "u4")
    config.change({"molecule_shared_conversation": True})
    assert peer("u1", "u1") == peer("u2", "u2")
    apart = [peer(name, "Ada") for name in ("boss", "default", "é\r\n:boss")] + [peer("u3", "u3")]
    assert len({*apart, "boss", "lin"}) == 6


def test_each_message_waits_ten_minutes_for_hermes_from_its_own_arrival():
    tasks = [accept() for _ in range(3)]
    for task, minutes in zip(tasks, (11, 10, 9), strict=True):
        Task.objects.filter(pk=task.pk).update(created_at=ago(minutes=minutes), attempts=20)
        task.refresh_from_db()
        transitions.requeue(task, NotTaken("a2a_unreachable", "Down."), "runs")
    assert [task.state for task in tasks] == ["failed", "failed", "queued"]
    assert ["a2a_unreachable" in each.content for each in Delivery.objects.all()] == [True, True]


def test_retries_back_off_heed_retry_after_and_end_after_a_day():
    transitions.request_cancel(accept())
    delivery = Delivery.objects.get()

    def pause(retry_after=""):
        outbox.record_attempt(delivery.pk, wire.receipt(503, {}, retry_after))
        delivery.refresh_from_db()
        return delivery.next_attempt_at and (delivery.next_attempt_at - delivery.last_attempt_at).total_seconds()

    assert [pause() for _ in range(6)] == [1, 2, 4, 8, 15, 15]
    assert [pause("40"), pause("999999"), pause("soon")] == [40, 300, 15]
    assert outbox.due({}) == ([], delivery.next_attempt_at)
    Delivery.objects.update(queued_at=ago(minutes=11))
    assert pause() == 300
    Delivery.objects.update(queued_at=ago(hours=25))
    assert (pause(), delivery.status, delivery.attempts) == (None, "failed", 11)


def test_retention_keeps_what_is_recent_or_still_owed():
    accept("unanswered")
    for chat_id in ("undelivered", "done", "recent", "regular", "regular"):
        transitions.request_cancel(accept(chat_id))
    Delivery.objects.exclude(message__chat__name="undelivered").update(status="delivered")
    Task.objects.filter(state="canceled").delete()
    Message.objects.exclude(chat__name="recent").update(received_at=ago(days=40))
    Chat.objects.exclude(name="recent").update(last_message_at=ago(days=40))
    Conversation.objects.update(updated_at=ago(days=40))
    inbox.forget_answered_messages(ago(days=30))
    assert {chat.name for chat in Chat.objects.all()} == {"unanswered", "undelivered", "recent", "regular"}
    assert [each.key.split()[0] for each in Conversation.objects.filter(status="open")] == ["regular"]
    assert Message.objects.count() == 3
    assert [due_reply.reply.chat_id for due_reply in outbox.due({})[0]] == ["undelivered"]
