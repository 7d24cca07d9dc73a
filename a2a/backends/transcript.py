"""Hermes's transcript of a session, read as turns. No Django here."""

from dataclasses import dataclass
from typing import Any

UNFINISHED = "[This turn was cancelled or cut off before it was answered. It is not to be resumed.]"


@dataclass
class PastTurn:
    prompt: str
    answer: str | None = None
    """None unless the turn reached its final answer."""


def turns(rows: list[dict[str, Any]]) -> list[PastTurn]:
    found: list[PastTurn] = []
    for row in rows:
        text = row["content"] if isinstance(row.get("content"), str) else ""
        if row.get("role") == "user":
            found.append(PastTurn(text))
        elif found and row.get("role") in ("assistant", "tool"):
            final = row["role"] == "assistant" and not row.get("tool_calls") and row.get("finish_reason")
            found[-1].answer = text if final and text.strip() else None
    return found


def history(rows: list[dict[str, Any]]) -> list[dict[str, str]]:
    """What a run needs to continue the session.

    Every prompt gets an answer, since Hermes merges a lone prompt into the next one and the model would carry it out.
    """
    return [
        {"role": role, "content": content}
        for turn in turns(rows)
        for role, content in (("user", turn.prompt), ("assistant", turn.answer or UNFINISHED))
    ]
