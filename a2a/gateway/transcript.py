"""Hermes's transcript of a session, read as turns.

Fetching the transcript of a conversation's session from the gateway.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any
from urllib.parse import urlencode

from a2a import hermes_output
from a2a.gateway.client import GatewayApi
from a2a.hermes_output import CORRECTION_MARK, as_submitted
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.lib.nested import dig

TranscriptRow = dict[str, Any]

UNFINISHED = "[This turn was cancelled or cut off before it was answered. It is not to be resumed.]"

TRIMMED = "[The earlier turns of this conversation are left out, since it has grown too long.]"
NO_STEPS_LEFT = "it used all the steps that its agent.max_turns allows. Ask it to do the rest."

_SUBAGENT_RESULT = "async_delegation_complete"
"""Marks a user row that a subagent left between two turns."""

# What Hermes writes as the user, to make its model go on with the same turn.
_OUT_OF_STEPS = "You've reached the maximum number of tool-calling iterations allowed."
_NUDGES = (
    "[System: Your previous ",
    "[System: The previous response ",
    "[System: Continue now.",
    "[Your active task list was preserved ",
    _OUT_OF_STEPS,
    CORRECTION_MARK,
)
# How a row begins that stands for the turns which Hermes has compressed away. It may have either role.
_SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]", "[PRIOR CONTEXT")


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
        return text if self.finished and not hermes_output.is_placeholder(text) else None


def turns(rows: list[TranscriptRow]) -> list[PastTurn]:
    found: list[PastTurn] = []
    for row in rows:
        role, text = row.get("role"), row["content"] if isinstance(row.get("content"), str) else ""
        if role == "user" and not (found and not found[-1].finished and text.startswith(_NUDGES)):
            found.append(PastTurn(as_submitted(text)))
        elif found and _is_summary(row):
            found[-1].summaries.append(text)
            found[-1].said, found[-1].finished = [], False
        elif found and (role == "tool" or row.get("tool_calls")):
            found[-1].said, found[-1].finished = [], False
        elif found and role == "assistant":
            turn = found[-1]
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
        text = "".join(turn.said).strip()
        whole = "\n\n".join(filter(None, [*turn.summaries, text]))
        vouched = whole and (was_answered(turn.prompt) or turn.prompt.startswith(_SUMMARIES))
        if not (turn.answer or whole.endswith(UNFINISHED) or vouched):
            whole = "\n\n".join([*turn.summaries, *([] if hermes_output.is_placeholder(text) else [text]), UNFINISHED])
        messages += [{"role": "user", "content": turn.prompt}, {"role": "assistant", "content": whole}]
    return messages


def trimmed(messages: list[dict[str, str]], room: int) -> list[dict[str, str]]:
    """Keep the newest whole turns of a history that fit in so many bytes of JSON, and say if any are left out."""
    sizes = [len(json.dumps(message, ensure_ascii=False).encode(errors="replace")) + 2 for message in messages]
    if (size := sum(sizes)) <= room:
        return messages
    start = 0
    while start < len(messages) and (size > room - 2 * len(TRIMMED) or messages[start]["role"] != "user"):
        size -= sizes[start]
        start += 1
    return [{"role": "assistant", "content": TRIMMED}, *messages[start:]]


def has_correction(rows: list[TranscriptRow], message: str) -> bool:
    """Tell whether the model has been shown this correction.

    Hermes stores a correction that it has shown its model as a row of the user's, or at the end of a tool's.
    """
    texts = (str(row.get("content")) for row in rows if row.get("role") != "assistant")
    return any(f"\n{message}\n" in text.partition(CORRECTION_MARK)[2] for text in texts)


def open_end(rows: list[TranscriptRow]) -> TranscriptRow | None:
    """Give the last row that says anything, unless it closes its turn. After a stop or a crash it may not."""
    turns_rows = (row for row in reversed(rows) if row.get("display_kind") != _SUBAGENT_RESULT)
    last = next((row for row in turns_rows if row.get("content") or row.get("tool_calls")), None)
    return last if last and (last.get("role") != "assistant" or last.get("tool_calls")) else None


def end_of(rows: list[TranscriptRow]) -> int:
    return max(map(_position, rows), default=0)


def between(rows: list[TranscriptRow], after: int, up_to: int | None) -> list[TranscriptRow]:
    return [row for row in rows if _position(row) > after and (up_to is None or _position(row) <= up_to)]


def sole_answer(rows: list[TranscriptRow], is_prompt: Callable[[str], bool]) -> str | None:
    """Give the answer to the one turn with this prompt, unless it could belong to a turn still open before it."""
    found = turns(rows)
    matching = [index for index, turn in enumerate(found) if is_prompt(turn.prompt)]
    if len(matching) != 1 or not all(turn.finished for turn in found[: matching[0]]):
        return None
    return found[matching[0]].answer


def why_cut_short(rows: list[TranscriptRow]) -> str:
    """Say why the last turn certainly did not reach its end, if so. Hermes calls such a run completed."""
    if rows and rows[-1].get("finish_reason") == "length":
        return "its reply kept hitting the model's output limit. Ask for less at a time."
    if rows and rows[-1].get("role") == "assistant" and rows[-1].get("content") == "(empty)":
        return "its model kept giving empty replies. Try again, or choose another model."
    prompts = [str(row.get("content")) for row in rows if row.get("role") == "user"]
    if prompts and prompts[-1].startswith(_OUT_OF_STEPS):
        return NO_STEPS_LEFT
    return ""


def last_written(rows: list[TranscriptRow]) -> datetime | None:
    """Give the time of the last row, which is not the latest time if the clock has been set back."""
    times = [at for row in rows if isinstance(at := row.get("timestamp"), int | float) and 0 < at < 1e10]
    return datetime.fromtimestamp(times[-1], UTC) if times else None


def _is_summary(row: TranscriptRow) -> bool:
    text = row.get("content")
    rewritten = row.get("role") == "assistant" and row.get("finish_reason") != "stop"
    return rewritten and isinstance(text, str) and text.startswith(_SUMMARIES)


def _position(row: TranscriptRow) -> int:
    return row["id"] if isinstance(row.get("id"), int) else 0


MAX_PAGES = 200


@dataclass(frozen=True)
class HermesSession:
    id: str
    """Not the conversation's own, once Hermes has compressed that into a successor."""
    rows: list[TranscriptRow]


async def read(api: GatewayApi, task: Task, *, whole: bool = False, compacted: bool = False) -> HermesSession:
    """Read a session's rows.

    From 0.20 Hermes gives only the newest 500 rows, unless the rest is asked for page by page.
    """
    own = task.conversation.session_id
    archived = {"include_compacted": "true"} if compacted else {}
    page = await _read_page(api, own, archived)
    rows, size = page["data"], dig(page, "pagination", "limit")
    if whole and isinstance(size, int) and 0 < size <= len(rows):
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
    return HermesSession(
        current if current and isinstance(current, str) else own, [r for r in rows if isinstance(r, dict)]
    )


async def shows_all(api: GatewayApi, task: Task, session: HermesSession) -> bool:
    """Say whether its rows are the whole session. After a compression they are not: the gateway hides the summary."""
    if any(row.get("display_kind") == "hidden" for row in session.rows[:-1]):
        return False
    page = await _read_page(api, task.conversation.session_id, {"include_compacted": "true"})
    size = dig(page, "pagination", "limit")
    return isinstance(size, int) and len(page["data"]) == len(session.rows) < size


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
