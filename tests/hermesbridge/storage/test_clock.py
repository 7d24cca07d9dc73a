"""A clock that is set back lengthens no wait, and no permission."""

import asyncio
import time
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from a2a.gateway.approval_queue import ApprovalQueue
from a2a.ledger import queue, transitions
from a2a.ledger.states import NotTaken
from a2a.models import Conversation, Task
from hermesbridge.auth import signin
from hermesbridge.background import supervisor
from hermesbridge.lib.notifier import listening
from hermesbridge.models import Approval, PairedChat, SignInLink
from hermesbridge.storage import clock
from molecule.models import Delivery
from tests.support.records import fill

HOUR = timedelta(hours=1)


def set_back(monkeypatch, by):
    now = timezone.now
    monkeypatch.setattr(timezone, "now", lambda: now() - by)


def test_a_task_that_backs_off_is_due_when_the_clock_goes_back(owner, monkeypatch):
    monkeypatch.setattr(clock, "LOOK_SECONDS", 0.01)
    task = Task.objects.create(conversation=Conversation.objects.create(), patient=True)

    async def watch():
        with listening(supervisor.config_changed) as dispatcher:
            watcher = asyncio.create_task(clock.watch())
            assert await dispatcher.wait(20)
            await clock.pools.database(transitions.requeue, task, NotTaken("a2a_unreachable", "Down."), "")
            set_back(monkeypatch, HOUR)
            assert await dispatcher.wait(20)
            watcher.cancel()

    asyncio.run(watch())
    assert queue.ready((), Q())[0] == [task]
    assert Task.objects.get().first_refused_at <= timezone.now()


def test_no_deadline_lies_further_ahead_than_it_could_when_it_was_set(owner, monkeypatch):
    fill("text")
    PairedChat.objects.all().delete()
    signin.new_path()
    Task.objects.update(state="outcome_unknown", held_until=timezone.now() + transitions.QUIET)
    Delivery.objects.update(status="waiting", next_attempt_at=timezone.now())
    set_back(monkeypatch, HOUR)
    clock.rein_in()
    approval = Approval.objects.get()
    for deadline, minutes in (
        (Task.objects.first().held_until, 10),
        (Delivery.objects.get().next_attempt_at, 0.25),
        (SignInLink.objects.get().expires_at, 10),
        (approval.lapses_at, 5),
        (approval.approve_by, 5),
    ):
        assert deadline <= timezone.now() + timedelta(minutes=minutes)


def test_a_yes_is_not_sent_after_hermes_has_stopped_waiting(monkeypatch):
    queue, wall, steady = ApprovalQueue(), time.time(), time.monotonic()
    queue.ask({"command": "rm -rf build"}, wall, 60)
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: wall + 61 - 3600)
        later.setattr(time, "monotonic", lambda: steady + 61)
        assert queue.open.now() > queue.approve_by(queue.open)
