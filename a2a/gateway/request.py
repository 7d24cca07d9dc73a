"""The request that starts a run: its body, and what is kept of it so that a repeat starts nothing twice."""

import base64
import json
import logging
import time
from typing import Any, Self

from pydantic import BaseModel

from a2a import hermes_markers
from a2a.gateway import transcript
from a2a.gateway.client import GatewayApi
from a2a.ledger import attachments, kinds
from a2a.ledger.conversations import OWNER
from a2a.ledger.states import State
from a2a.models import Task
from a2a.task_tools import terms
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.hermes.features import MAX_REQUEST_BYTES, ApiFeatures
from hermesbridge.hermes_plugin.terms import KEY
from hermesbridge.lib.text import digest
from tools import read

logger = logging.getLogger(__name__)

MAX_ENCODED_BYTES = MAX_REQUEST_BYTES // 2
"""A picture that would pass this is left to be opened by its path."""
_SPARE_BYTES = 1000
RETENTION_SHARE = 0.9
"""A send is repeated only within this share of the time for which Hermes keeps a key.

The rest allows for a slow request and for clocks that differ.
"""


class StoredSend(BaseModel):
    """One `POST /v1/runs`. Hermes matches a repeat by its body and its session key too."""

    body: dict[str, Any]
    headers: dict[str, str]
    scope: str = ""
    """Stands for the profile and the API key, since Hermes keeps the keys of each pair apart."""
    made_at: float = 0
    remembered_seconds: int = 0

    def keyed(self, key: str, api: GatewayApi, features: ApiFeatures) -> Self:
        return self.model_copy(
            update={
                "headers": self.headers | {"Idempotency-Key": key},
                "scope": _scope(api),
                "made_at": time.time(),
                "remembered_seconds": features.remembers_keys_seconds,
            }
        )

    def why_unsafe(self, api: GatewayApi, features: ApiFeatures) -> str:
        """Say why Hermes might take a repeat for a new run, if it might."""
        seconds = min(self.remembered_seconds, features.remembers_keys_seconds) * RETENTION_SHARE
        if self.scope != _scope(api):
            return "Hermes's API key has changed since"
        if not 0 <= time.time() - self.made_at < seconds:
            return "Hermes may have forgotten it since"
        return ""


async def body_of(
    api: GatewayApi, task: Task, session: transcript.HermesSession, features: ApiFeatures, answered: set[str]
) -> dict[str, Any]:
    """Build a run's body: its prompt, terms and history, and a notice not to take up a turn that was cut off."""
    body: dict[str, Any] = {"input": task.prompt, "session_id": session.id}
    told = None if task.holder == OWNER.name else await pools.quick(terms.of, task)
    if told:
        body[KEY] = told
    instructions = [
        task.instructions,
        told["briefing"] if told else "",
        hermes_markers.ASK_FOR_MARK if kinds.of(task.kind).may_ask else "",
    ]
    send_history = not features.loads_history
    if features.loads_history:
        left = transcript.open_end(session.rows)
        if left and left.get("role") == "user":
            # Hermes merges a lone prompt into the next, in later turns too, so the notice must be stored between them.
            body["input"] = hermes_markers.AFTER_UNFINISHED + task.prompt
            send_history = await transcript.shows_all(api, task, session)
        elif not session.rows:
            # A run that may load history leaves its subagents in the background, and their results for a later turn.
            # Naming an earlier response rules that out, and Hermes ignores one that it does not know.
            body["previous_response_id"] = "none"
        elif left is not None or await pools.database(_follows_a_cut_turn, task):
            instructions.append(hermes_markers.AFTER_UNFINISHED.strip())
    body["instructions"] = "\n\n".join(filter(None, instructions)) or None
    if task.attachments:
        body["input"] = await pools.slow(_with_pictures, task, body["input"])
    if send_history:
        history = transcript.history(session.rows, lambda prompt: digest(prompt) in answered)
        room = MAX_REQUEST_BYTES - _SPARE_BYTES - len(json.dumps(body))
        body["conversation_history"] = transcript.trimmed(history, room)
    return body


def _with_pictures(task: Task, text: str) -> str | list[dict[str, Any]]:
    """Give a run's input, with the attachments that are pictures given as pictures."""
    parts: list[dict[str, Any]] = []
    room = MAX_ENCODED_BYTES
    for path in attachments.paths_of(task):
        try:
            picture = read.fit_picture(path.read_bytes(), path.name)
        except BridgeError:
            continue  # It is no picture that can be shown, so Hermes has only its path.
        url = f"data:{picture.mime_type};base64,{base64.b64encode(picture.data).decode()}"
        if len(url) <= room:
            room -= len(url)
            parts.append({"type": "image_url", "image_url": {"url": url}})
    if not parts:
        return text
    return [{"role": "user", "content": [{"type": "text", "text": text}, *parts]}]


def _follows_a_cut_turn(task: Task) -> bool:
    sent = task.conversation.tasks.filter(transcript_mark__isnull=False, pk__lt=task.pk).order_by("-id")
    state, error_code = sent.values_list("state", "error_code").first() or ("", "")
    return state == State.CANCELED or error_code == "hermes_interrupted"


def _scope(api: GatewayApi) -> str:
    return digest(f"{api.profile}\0{api.key}")
