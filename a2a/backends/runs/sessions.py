"""Fetching the transcript of a conversation's session from the gateway."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from a2a.backends.runs import transcript
from a2a.backends.runs.gateway import GatewayApi
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.lib.nested import dig

MAX_PAGES = 200


@dataclass(frozen=True)
class Session:
    id: str
    """Not the conversation's own, once Hermes has compressed that into a successor."""
    rows: list[transcript.Row]


async def read(api: GatewayApi, task: Task, *, whole: bool = False, compacted: bool = False) -> Session:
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
    return Session(current if current and isinstance(current, str) else own, [r for r in rows if isinstance(r, dict)])


async def shows_all(api: GatewayApi, task: Task, session: Session) -> bool:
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
