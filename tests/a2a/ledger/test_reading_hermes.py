"""Transcripts, replies and approval events, in shapes that are hard to get from a live Hermes."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from a2a import hermes_markers
from a2a.gateway import stream, transcript
from a2a.gateway.approval_queue import MAX_COMMAND_CHARACTERS, ApprovalQueue
from a2a.gateway.transcript import UNFINISHED
from a2a.ledger.events import forget_progress
from a2a.models import Task
from a2a.protocol import wire
from a2a.protocol.client.replies import AgentReply


def user(text):
    return {"role": "user", "content": text}


def assistant(text, finish_reason="stop", **more):
    return {"role": "assistant", "content": text, "finish_reason": finish_reason} | more


TOOL_STEP = [assistant("Let me look.", "tool_calls", tool_calls=[{}]), {"role": "tool", "content": "seen"}]
CONTINUE = user("[System: Your previous response was truncated by the output length limit.]")
SUM_UP = user("You've reached the maximum number of tool-calling iterations allowed. Please provide a final response.")


@pytest.mark.parametrize(
    ("rows", "answer"),
    [
        ([user("mine"), *TOOL_STEP, assistant("Yes.")], "Yes."),
        ([user("mine"), assistant("Ye", "length"), CONTINUE, assistant("s.")], "Yes."),
        ([user("mine")], None),
        ([user("mine"), *TOOL_STEP], None),
        ([user("mine"), assistant("Ye", "length")], None),
        ([user("mine"), assistant("Ye", None)], None),
        ([user("mine"), assistant("(empty)")], None),
        ([user("mine"), assistant("Yes."), *TOOL_STEP], None),
        ([user("mine"), user("other"), assistant("Yes.")], None),
        ([user("other"), user("mine"), assistant("Yes.")], None),
        ([user("mine"), assistant("Yes."), user("mine"), assistant("Yes.")], None),
        ([assistant("Yes.")], None),
    ],
)
def test_only_one_whole_matching_turn_is_an_answer(rows, answer):
    assert transcript.sole_answer(rows, lambda prompt: prompt == "mine") == answer


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        ([user("mine"), assistant("Ye", "length"), CONTINUE, assistant("s, an", "length")], "output limit"),
        ([user("mine"), *TOOL_STEP, SUM_UP, assistant("So far.", None)], "agent.max_turns"),
    ],
)
def test_half_a_turn_is_told_from_the_whole_one_after_it(rows, why):
    assert why in transcript.why_cut_short(rows)
    assert len(transcript.turns(rows)) == 1
    assert not transcript.why_cut_short([*rows, user("Go on."), assistant("Ye", "length"), CONTINUE, assistant("s.")])


@pytest.mark.parametrize(("text", "state"), [("⚠️ No reply: out of retries.", "failed"), ("", "outcome_unknown")])
def test_a_placeholder_from_the_a2a_plugin_is_no_answer(text, state):
    done = {"id": "1", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"parts": [{"text": text}]}]}
    assert AgentReply.of(wire.Task.model_validate(done)).outcome().state == state


def test_history_closes_every_turn_and_keeps_answers_that_compression_rewrote():
    rows = [user("old"), assistant("Kept.", None), user("cut"), assistant("Ha", None), user("failed"), *TOOL_STEP]
    history = transcript.history(rows, lambda prompt: prompt == "old")
    assert [row["content"] for row in history] == ["old", "Kept.", "cut", f"Ha\n\n{UNFINISHED}", "failed", UNFINISHED]
    assert transcript.history(history, lambda prompt: prompt == "old") == history


SUMMARY = "[CONTEXT COMPACTION — REFERENCE ONLY] The password is plum."


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ([assistant(SUMMARY, None), user("old"), assistant("Kept.", None)], [SUMMARY, "old", "Kept."]),
        ([user(SUMMARY), assistant("Kept.", None)], [SUMMARY, "Kept."]),
        ([user("old"), assistant(SUMMARY, None)], ["old", SUMMARY]),
        ([user("new"), assistant(SUMMARY, None), *TOOL_STEP, assistant("Yes.")], ["new", f"{SUMMARY}\n\nYes."]),
        ([user("cut"), assistant(SUMMARY, "tool_calls", tool_calls=[{}])], ["cut", f"{SUMMARY}\n\n{UNFINISHED}"]),
    ],
)
def test_history_keeps_the_summary_of_what_hermes_compressed(rows, texts):
    assert [row["content"] for row in transcript.history(rows, lambda prompt: prompt == "old")] == texts


@pytest.mark.parametrize(
    ("reply", "is_placeholder"),
    [
        (" ", True),
        ("Response truncated due to output length limit", True),
        ("The first\n\n⚠️ No reply: streaming stopped early.", True),
        ("I reached the iteration limit and couldn't generate a summary.", True),
        ("I stopped retrying terminal because it hit the tool-call guardrail (same_failure) after 5", True),
        ("(empty)\n\n⚠️ File-mutation verifier: 1 file was not changed.", True),
        ("The list is (empty)", False),
        ("It printed ⚠️ No reply: twice.", False),
    ],
)
def test_placeholders_are_told_from_answers(reply, is_placeholder):
    assert hermes_markers.is_placeholder(reply) is is_placeholder


@pytest.mark.parametrize(
    ("streamed", "shown"),
    [
        ("\n\n[input_required]  Which one?", "\n\nWhich one?"),
        ("[INPUT] is a tag", "[INPUT] is a tag"),
        ("Write [INPUT_REQUIRED] first", "Write [INPUT_REQUIRED] first"),
    ],
)
def test_the_mark_is_taken_off_however_the_stream_is_split(streamed, shown):
    for size in range(1, len(streamed) + 1):
        unmarked = hermes_markers.MarkFilter()
        assert "".join(unmarked.feed(streamed[at : at + size]) for at in range(0, len(streamed), size)) == shown


@pytest.fixture
def two_requests():
    queue = ApprovalQueue()
    queue.tool_started()
    queue.ask({"command": "first", "timestamp": 100}, now=101, timeout=60)
    queue.ask({"command": "second"}, now=130, timeout=60)
    return queue


def test_requests_open_oldest_first_until_five_seconds_before_their_timeout(two_requests):
    assert (two_requests.open.command, two_requests.approve_by(two_requests.open)) == ("first", 155)
    two_requests.responded(1, now=140)
    assert (two_requests.open.command, two_requests.approve_by(two_requests.open)) == ("second", 185)


def test_an_answer_that_may_have_reached_the_next_request_allows_no_further_yes(two_requests):
    two_requests.responded(1, now=160)
    assert two_requests.approve_by(two_requests.open) is None


def test_a_request_gives_way_only_when_it_has_certainly_lapsed(two_requests):
    two_requests.drop_lapsed(now=162)
    assert two_requests.open.command == "first"
    two_requests.drop_lapsed(now=165)
    assert two_requests.open.command == "second"
    two_requests.tool_ended()
    assert two_requests.open is None


def test_a_command_too_long_to_show_cannot_be_approved():
    queue = ApprovalQueue()
    queue.ask({"command": "x" * (MAX_COMMAND_CHARACTERS + 1)}, now=1, timeout=60)
    assert queue.approve_by(queue.open) is None


def test_an_empty_reply_is_known_by_its_row_whatever_the_language_of_hermess_excuse():
    assert "empty replies" in transcript.why_cut_short([user("Hello."), assistant("(empty)", None)])


def test_a_request_with_an_id_can_be_granted_whatever_became_of_the_others():
    queue = ApprovalQueue()
    for name in ("first", "second"):
        queue.ask({"command": name, "answer_id": name}, 1000, 300)
    queue.responded(1, 1299, "second")
    queue.stream_held = False
    assert (queue.open.command, queue.approve_by(queue.open), len(queue.requests)) == ("first", 1300, 1)


def test_a_subagents_late_result_is_no_unanswered_prompt():
    rows = [user("Go."), assistant("Started."), user("Result.") | {"display_kind": "async_delegation_complete"}]
    assert (transcript.open_end(rows), transcript.open_end(rows[:1])) == (None, rows[0])


@pytest.mark.parametrize(
    ("names", "ending", "is_whole"),
    [
        (["message.delta"], {"completed": True}, True),
        (["message.delta"], {}, False),
        ([], {"completed": True}, False),
        (["message.delta", "tool.completed"], {"completed": True}, False),
    ],
)
def test_the_transcript_is_spared_only_where_hermes_vouches_for_words_of_its_model(names, ending, is_whole):
    async def events(_run_id):
        for name in names:
            yield {"event": name, "delta": "Words."}
        yield {"event": "run.completed", "output": "Words, or Hermes's excuse for there being none."} | ending

    follower = stream._Follower(SimpleNamespace(events=events), task := Task(pk=0), AsyncMock(), None)
    assert asyncio.run(follower.stream()).state == "completed"
    forget_progress(task)
    assert follower.is_vouched_for is is_whole
