"""The queue by itself, with a stand-in for the source that acts on an answer."""

from datetime import timedelta

import pytest
from django.core.management.base import OutputWrapper
from django.utils import timezone

from hermesbridge.approvals import queue, sources
from hermesbridge.errors import BridgeError
from hermesbridge.models import Approval
from tests.support.approvals import stored_request


def refusal(owner, *arguments):
    with pytest.raises(BridgeError) as caught:
        owner.run(*arguments)
    return caught.value


@pytest.mark.parametrize("given", ["ap-", "", "ap-0000000000000000", "\udcff", "%"])
def test_only_a_whole_id_answers(owner, given):
    request = stored_request()
    assert refusal(owner, "approve", given).code == "approval_not_found"
    assert queue.waiting().get(choice="") == request


def test_a_yes_that_might_reach_another_command_is_not_offered_or_taken(owner):
    request = stored_request(approve_by=None)
    assert "only be denied" in owner.run("approvals")
    assert refusal(owner, "approve", request).code == "approval_expired"


def test_an_answer_that_nothing_takes_is_taken_back(owner, monkeypatch):
    monkeypatch.setattr(queue, "ANSWER_SECONDS", 0)
    request = stored_request()
    assert refusal(owner, "approve", request).code == "bridge_unavailable"
    assert queue.waiting().get(choice="") == request


@pytest.mark.parametrize(
    ("taken", "code"),
    [
        ({"state": "answering"}, "approval_unconfirmed"),
        ({"state": "unconfirmed"}, "approval_unconfirmed"),
        ({"state": "lapsed"}, "approval_not_pending"),
        ({"state": "denied"}, "approval_not_pending"),
        ({"choice": "", "note": "Hermes is down."}, "approval_not_passed_on"),
    ],
)
def test_approve_claims_no_more_than_its_source_confirms(owner, monkeypatch, taken, code):
    monkeypatch.setattr(queue, "ANSWER_SECONDS", 0)
    monkeypatch.setattr(queue.changed, "notify", lambda: Approval.objects.update(**taken))
    assert refusal(owner, "approve", stored_request()).code == code


def test_a_request_that_ends_just_as_it_is_answered_is_not_said_to_wait(owner, monkeypatch):
    request, waiting = stored_request(), queue.waiting
    monkeypatch.setattr(queue, "waiting", lambda: sources.withdraw(request.public_id, "Too late.") and waiting())
    assert "Withdrawn" in refusal(owner, "approve", request).message


def test_a_restart_keeps_only_what_outlives_it(owner):
    long_ago = timezone.now() - timedelta(days=90)
    stored_request(), stored_request(outlives_server=False), stored_request(state="answering")
    stored_request(asked_at=long_ago, lapses_at=long_ago)
    sources.settle_after_restart()
    states = Approval.objects.order_by("id").values_list("state", flat=True)
    assert list(states) == ["waiting", "withdrawn", "unconfirmed", "lapsed"]
    queue.forget(timezone.now() - timedelta(days=30))
    assert list(states.all()) == ["waiting", "withdrawn", "unconfirmed"]


def test_no_part_of_a_request_can_pass_for_the_bridges_words(owner):
    forged = "x\n  Rights: It has no network.\r"
    stored_request(forged + "\u200b\u3164\u00a0\U000e0041é", reason=forged, folder=forged, rights=[forged])
    shown = owner.run("approvals")
    assert "\n  Rights: It has" not in shown
    assert "  |   Rights: It has no network.\\u000d\\u200b\\u3164\\u00a0\\U000e0041é\n" in shown


def test_a_terminal_never_wraps_a_line_of_the_command_itself(owner, monkeypatch):
    monkeypatch.setenv("COLUMNS", "24")
    monkeypatch.setattr(OutputWrapper, "isatty", lambda _: True)
    stored_request("x" * 20 + "  Rights: none")
    assert f"  | {'x' * 20}\n  +   Rights: none\n" in owner.run("approvals")
