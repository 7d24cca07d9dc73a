"""Hermes's transcript of a conversation's session: fetching its rows from the gateway, and reading them as turns."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any
from urllib.parse import urlencode

from a2a import hermes_markers
from a2a.gateway.client import GatewayApi
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.lib.nested import dig

TranscriptRow = dict[str, Any]

UNFINISHED = "[This turn was cancelled or cut off before it was answered. It is not to be resumed.]"
TRIMMED = "[The earlier turns of this conversation are left out, since it has grown too long.]"
NO_STEPS_LEFT = "it used all the steps that its agent.max_turns allows. Ask it to do the rest."
_SUBAGENT_RESULT = "async_delegation_complete"
"""Marks a user row that a subagent left between two turns."""
MAX_PAGES = 200


@dataclass(frozen=True)
class HermesSession:
    id: str
    """Not the conversation's own, once Hermes has compressed that into a successor."""
    rows: list[TranscriptRow]


@dataclass
class PastTurn:
    prompt: str
    said: list[str] = field(default_factory=list)
    """The assistant's texts since its last tool call."""
    finished: bool = False
    summaries: list[str] = field(default_factory=list)

    @property
    def answer(self) -> str | None:
        """The turn's final answer, or None if it did not reach one."""
        text = "".join(self.said).strip()
        if not self.finished or hermes_markers.is_placeholder(text):
            return None
        return text


async def read(api: GatewayApi, task: Task, *, whole: bool = False, compacted: bool = False) -> HermesSession:
    """Read a session's rows.

    From 0.20 Hermes gives only the newest 500 rows, unless the rest is asked for page by page.
    """
    own = task.conversation.session_id
    archived = {"include_compacted": "true"} if compacted else {}
    page = await _read_page(api, own, archived)
    rows, size = page["data"], dig(page, "pagination", "limit")
    is_full_page = isinstance(size, int) and 0 < size <= len(rows)
    if whole and is_full_page:
        rows = []
        for _ in range(MAX_PAGES):
            query = archived | {"order": "oldest", "limit": str(size), "offset": str(len(rows))}
            more = (await _read_page(api, own, query))["data"]
            rows += more
            if len(more) < size:
                break
        else:
            raise _unreadable_transcript()
    current = page.get("session_id")
    if not current or not isinstance(current, str):
        current = own
    return HermesSession(current, [row for row in rows if isinstance(row, dict)])


async def shows_all(api: GatewayApi, task: Task, session: HermesSession) -> bool:
    """Say whether its rows are the whole session. After a compression they are not: the gateway hides the summary."""
    if any(row.get("display_kind") == "hidden" for row in session.rows[:-1]):
        return False
    page = await _read_page(api, task.conversation.session_id, {"include_compacted": "true"})
    size = dig(page, "pagination", "limit")
    return isinstance(size, int) and len(page["data"]) == len(session.rows) < size


def turns(rows: list[TranscriptRow]) -> list[PastTurn]:
    found: list[PastTurn] = []
    for row in rows:
        role, text = row.get("role"), _text_of(row)
        turn = found[-1] if found else None
        if role == "user":
            is_open = turn is not None and not turn.finished
            is_nudge = is_open and text.startswith(hermes_markers.NUDGES)
            if not is_nudge:
                found.append(PastTurn(hermes_markers.as_submitted(text)))
                continue
        if turn is None:
            continue
        if _is_summary(row):
            turn.summaries.append(text)
            turn.said, turn.finished = [], False
        elif role == "tool" or row.get("tool_calls"):
            turn.said, turn.finished = [], False
        elif role == "assistant":
            turn.said = [text] if turn.finished else [*turn.said, text]
            turn.finished = row.get("finish_reason") == "stop"
    return found


def history(rows: list[TranscriptRow], was_answered: Callable[[str], bool]) -> list[dict[str, str]]:
    """Give what a run needs to continue the session.

    Every prompt gets an answer, since Hermes merges a lone prompt into the next one and the model would carry it out.
    `was_answered` vouches for a prompt: the rows of a session that Hermes has compressed do not say how they ended.
    """
    opening = [row["content"] for row in takewhile(lambda row: row.get("role") != "user", rows) if _is_summary(row)]
    messages = [{"role": "assistant", "content": "\n\n".join(opening)}] if opening else []
    for turn in turns(rows):
        reply = _reply_in_history(turn, was_answered)
        messages += [{"role": "user", "content": turn.prompt}, {"role": "assistant", "content": reply}]
    return messages


def trimmed(messages: list[dict[str, str]], room: int) -> list[dict[str, str]]:
    """Keep the newest whole turns of a history that fit in so many bytes of JSON, and say if any are left out."""
    sizes = [len(json.dumps(message, ensure_ascii=False).encode(errors="replace")) + 2 for message in messages]
    size = sum(sizes)
    if size <= room:
        return messages
    start = 0
    while start < len(messages):
        fits = size <= room - 2 * len(TRIMMED)
        if fits and messages[start]["role"] == "user":
            break
        size -= sizes[start]
        start += 1
    return [{"role": "assistant", "content": TRIMMED}, *messages[start:]]


def has_correction(rows: list[TranscriptRow], message: str) -> bool:
    """Tell whether the model has been shown this correction.

    Hermes stores a correction that it has shown its model as a row of the user's, or at the end of a tool's.
    """
    texts = (str(row.get("content")) for row in rows if row.get("role") != "assistant")
    return any(f"\n{message}\n" in text.partition(hermes_markers.CORRECTION_MARK)[2] for text in texts)


def open_end(rows: list[TranscriptRow]) -> TranscriptRow | None:
    """Give the last row that says anything, unless it closes its turn. After a stop or a crash it may not."""
    turns_rows = (row for row in reversed(rows) if row.get("display_kind") != _SUBAGENT_RESULT)
    last = next((row for row in turns_rows if row.get("content") or row.get("tool_calls")), None)
    if last is None:
        return None
    closes_its_turn = last.get("role") == "assistant" and not last.get("tool_calls")
    return None if closes_its_turn else last


def end_of(rows: list[TranscriptRow]) -> int:
    return max(map(_position, rows), default=0)


def between(rows: list[TranscriptRow], after: int, up_to: int | None) -> list[TranscriptRow]:
    if up_to is None:
        return [row for row in rows if after < _position(row)]
    return [row for row in rows if after < _position(row) <= up_to]


def sole_answer(rows: list[TranscriptRow], is_prompt: Callable[[str], bool]) -> str | None:
    """Give the answer to the one turn with this prompt, unless it could belong to a turn still open before it."""
    found = turns(rows)
    matching = [index for index, turn in enumerate(found) if is_prompt(turn.prompt)]
    if len(matching) != 1 or not all(turn.finished for turn in found[: matching[0]]):
        return None
    return found[matching[0]].answer


def why_cut_short(rows: list[TranscriptRow]) -> str:
    """Say why the last turn certainly did not reach its end, if so. Hermes calls such a run completed."""
    last = rows[-1] if rows else {}
    if last.get("finish_reason") == "length":
        return "its reply kept hitting the model's output limit. Ask for less at a time."
    if last.get("role") == "assistant" and last.get("content") == "(empty)":
        return "its model kept giving empty replies. Try again, or choose another model."
    prompts = [str(row.get("content")) for row in rows if row.get("role") == "user"]
    if prompts and prompts[-1].startswith(hermes_markers.OUT_OF_STEPS):
        return NO_STEPS_LEFT
    return ""


def last_written(rows: list[TranscriptRow]) -> datetime | None:
    """Give the time of the last row, which is not the latest time if the clock has been set back."""
    for row in reversed(rows):
        at = row.get("timestamp")
        if isinstance(at, int | float) and 0 < at < 1e10:
            return datetime.fromtimestamp(at, UTC)
    return None


def _reply_in_history(turn: PastTurn, was_answered: Callable[[str], bool]) -> str:
    text = "".join(turn.said).strip()
    whole = "\n\n".join(filter(None, [*turn.summaries, text]))
    if turn.answer or whole.endswith(UNFINISHED):
        return whole
    is_vouched_for = was_answered(turn.prompt) or turn.prompt.startswith(hermes_markers.SUMMARIES)
    if whole and is_vouched_for:
        return whole
    said = [] if hermes_markers.is_placeholder(text) else [text]
    return "\n\n".join([*turn.summaries, *said, UNFINISHED])


def _is_summary(row: TranscriptRow) -> bool:
    rewritten = row.get("role") == "assistant" and row.get("finish_reason") != "stop"
    return rewritten and _text_of(row).startswith(hermes_markers.SUMMARIES)


def _text_of(row: TranscriptRow) -> str:
    return row["content"] if isinstance(row.get("content"), str) else ""


def _position(row: TranscriptRow) -> int:
    return row["id"] if isinstance(row.get("id"), int) else 0


async def _read_page(api: GatewayApi, session_id: str, query: dict[str, str]) -> dict[str, Any]:
    answer = await api.get(f"/api/sessions/{session_id}/messages?{urlencode(query)}".removesuffix("?"))
    if answer.status == 404:
        return {"data": []}
    if answer.status != 200:
        raise answer.refusal()
    if not isinstance(answer.body.get("data"), list):
        raise _unreadable_transcript()
    return answer.body


def _unreadable_transcript() -> BridgeError:
    return BridgeError(
        "a2a_invalid_response",
        "Hermes's transcript of this conversation is malformed, or too long.",
        "Use a new conversation_key.",
        status=503,
    )
