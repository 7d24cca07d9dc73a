"""What a paired chat is shown, and what it may approve."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from hermesbridge.approvals import sources
from hermesbridge.chat import answers, outbox, pairing
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.chat_terms import MAX_LENGTHS, Sender, length
from hermesbridge.models import Approval, ChatPairing, PairedChat
from hermesbridge.storage import clock
from tests.support.approvals import stored_request

OWNER = Sender("default", "telegram", "111", "111", "Owner", is_direct=True)
BOTS = [("default", platform) for platform in MAX_LENGTHS]
TOKEN = "ghp_" + "a1B2" * 9


def pair(sender=OWNER):
    assert pairing.complete(pairing.begin().removeprefix("/pair_"), sender)


@pytest.fixture(autouse=True)
def _paired(owner):
    pair()


def delivered():
    messages = outbox.unsent(BOTS)
    outbox.mark_sent([each["id"] for each in messages])
    return [each["parts"] for each in messages]


def say_yes(parts):
    """Also where only a no is offered, since both have one code."""
    code = parts[-1].text.partition("/no_")[2].split()[0]
    return " ".join(part.text for part in answers.obey(OWNER, "yes", code))


@pytest.mark.parametrize("source", [*sources.TIMED_HERE, Approval.HERMES, Approval.EPIC, Approval.UNDO])
def test_each_kind_is_sent_once_with_all_outside_text_quoted(source):
    fields = ("client", "diff", "folder", "reason", "task", "project")
    stored_request("evil.example\u202e", source=source, rights=["evil rights"], **{f: f"evil {f}" for f in fields})
    [parts] = delivered()
    quoted = "\n".join(part.text for part in parts if part.is_quoted)
    assert all(f"evil {name}" in quoted for name in (*fields, "rights")) and "evil.example\\u202e" in quoted
    assert not any("evil" in part.text for part in parts if not part.is_quoted)
    assert "/yes_" in parts[-1].text and delivered() == []


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f"deploy {TOKEN}", "deploy [secret]"),
        ("API_TOKEN='hunter2' deploy", "API_TOKEN=[secret] deploy"),
        ('curl -H "Authorization: Bearer abcd.1234" x', 'curl -H "Authorization: Bearer [secret]" x'),
        ("sh <<END\nrm -r build\nEND", "sh <<END\nrm -r build\nEND"),
    ],
)
def test_only_secrets_are_left_out(line, shown):
    stored_request(line, diff=f"+{TOKEN}")
    [parts] = delivered()
    assert [part.text for part in parts[1:3]] == [shown, "+[secret]"] and "/yes_" in parts[-1].text


@pytest.mark.parametrize(
    "fields",
    [
        {"command": 'TOKEN="x$(rm -r src)" make'},
        {"command": "sh <<< 'rm -r src'"},
        {"command": "echo " + "😀" * 2100},
        {"command": "echo " + "\u200b" * 700},
        {"command": "TOKEN=" + "a" * 30_000 + "; rm -r src"},
        {"diff": "+line\n" * 100_000},
        {"approve_by": None},
    ],
)
def test_what_is_not_seen_whole_cannot_be_approved(fields):
    request = stored_request(**fields)
    [parts] = delivered()
    assert "/yes_" not in parts[-1].text and length(parts) <= MAX_LENGTHS["telegram"]
    assert "cannot be approved from a chat" in say_yes(parts)
    assert Approval.objects.get(pk=request.pk).choice == ""


@pytest.mark.parametrize("sign", "+- ")
def test_a_private_key_in_a_diff_is_masked(sign):
    key = ["-----BEGIN " + "PRIVATE KEY-----", *["MIIE" * 16] * 3, "-----END PRIVATE KEY-----"]
    stored_request(diff="".join(f"{sign}{line}\r\n" for line in key) + "-old\n+new\f")
    [parts] = delivered()
    assert "MIIE" not in parts[2].text and parts[2].text.endswith("-old\n+new\\u000c")


def test_a_request_that_has_changed_must_be_read_again():
    stored_request()
    [first] = delivered()
    Approval.objects.update(rights=["Undo cannot keep it."])
    assert "has changed" in say_yes(first) and Approval.objects.get().choice == ""
    [second] = delivered()
    assert "Undo cannot keep it." in second[2].text and second[-1] != first[-1]


def test_a_late_yes_is_told_so_without_the_secret():
    stored_request(f"{'x' * 100} {TOKEN}")
    [parts] = delivered()
    Approval.objects.update(lapses_at=timezone.now())
    assert "changed nothing. Lapsed" in (reply := say_yes(parts)) and "ghp_" not in reply


def test_no_backtick_can_end_a_fence_on_discord():
    pair(replace(OWNER, platform="discord"))
    stored_request("echo ``` https://example.com")
    assert [parts[1].text.count("`") for parts in delivered()] == [3, 0]


def test_another_profiles_bot_neither_gets_nor_answers_them():
    stored_request()
    assert outbox.unsent([("work", "telegram")]) == []
    assert "not paired" in answers.obey(replace(OWNER, profile="work"), "no", "00000000")[0].text


def test_a_chat_that_is_out_of_reach_keeps_the_latest_notices():
    for number in range(outbox.MAX_NOTICES + 1):
        outbox.tell("Ended.", f"task {number} {TOKEN}")
    assert delivered()[0][1] == ["task 1 [secret]", True]


def test_an_old_code_pairs_nothing():
    earlier, code = (pairing.begin().removeprefix("/pair_") for _ in range(2))
    assert not pairing.complete(earlier, OWNER)
    ChatPairing.objects.update(expires_at=timezone.now())
    assert not pairing.complete(code, OWNER)


def test_a_request_has_more_time_only_while_a_chat_is_paired(owner):
    def minutes_left():
        clock.rein_in()
        return round((Approval.objects.get().lapses_at - timezone.now()) / timedelta(minutes=1))

    stored_request(source=Approval.HOST, lapses_at=sources.lapse_time())
    assert minutes_left() == 30
    [chat] = json.loads(owner.run("chat", "list", "--json"))
    with pytest.raises(BridgeError, match="no paired chat 'x'"):
        owner.run("chat", "remove", "x")
    owner.run("chat", "remove", chat["id"])
    assert not PairedChat.objects.exists() and minutes_left() == 5
