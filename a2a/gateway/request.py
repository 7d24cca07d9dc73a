"""A run's input, with the attachments that are pictures given as pictures.

The body of the request that starts a run.
"""

import base64
import json
from contextlib import suppress
from typing import Any

from a2a import hermes_output
from a2a.gateway import transcript
from a2a.gateway.client import GatewayApi
from a2a.hermes_output import AFTER_UNFINISHED
from a2a.ledger import attachments, kinds
from a2a.ledger.conversations import OWNER
from a2a.ledger.states import State
from a2a.models import Task
from a2a.task_tools import terms
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import features
from hermesbridge.hermes.features import MAX_REQUEST_BYTES, ApiFeatures
from hermesbridge.hermes_plugin.terms import KEY
from hermesbridge.lib.text import digest
from tools import read

MAX_ENCODED_BYTES = features.MAX_REQUEST_BYTES // 2
"""A picture that would pass this is left to be opened by its path."""


def input_of(task: Task, text: str) -> str | list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    room = MAX_ENCODED_BYTES
    for path in attachments.paths_of(task):
        with suppress(BridgeError):
            picture = read.fit_picture(path.read_bytes(), path.name)
            url = f"data:{picture.mime_type};base64,{base64.b64encode(picture.data).decode()}"
            if len(url) <= room:
                room -= len(url)
                parts.append({"type": "image_url", "image_url": {"url": url}})
    return [{"role": "user", "content": [{"type": "text", "text": text}, *parts]}] if parts else text


_SPARE_BYTES = 1000


async def body_of(
    api: GatewayApi, task: Task, session: transcript.HermesSession, features: ApiFeatures, answered: set[str]
) -> dict[str, Any]:
    """Besides the prompt and the history, it keeps the model from taking up an earlier turn that was cut off."""
    body: dict[str, Any] = {"input": task.prompt, "session_id": session.id}
    told = None if task.holder == OWNER.name else await pools.quick(terms.of, task)
    if told:
        body[KEY] = told
    instructions = [
        task.instructions,
        told["briefing"] if told else "",
        hermes_output.ASK_FOR_MARK if kinds.of(task.kind).may_ask else "",
    ]
    send_history = not features.loads_history
    if features.loads_history:
        left = transcript.open_end(session.rows)
        if left and left.get("role") == "user":
            # Hermes merges a lone prompt into the next, in later turns too, so the notice must be stored between them.
            body["input"] = AFTER_UNFINISHED + task.prompt
            send_history = await transcript.shows_all(api, task, session)
        elif not session.rows:
            # A run that may load history leaves its subagents in the background, and their results for a later turn.
            # Naming an earlier response rules that out, and Hermes ignores one that it does not know.
            body["previous_response_id"] = "none"
        elif left is not None or await pools.database(_follows_a_cut_turn, task):
            instructions.append(AFTER_UNFINISHED.strip())
    body["instructions"] = "\n\n".join(filter(None, instructions)) or None
    if task.attachments:
        body["input"] = await pools.slow(input_of, task, body["input"])
    if send_history:
        history = transcript.history(session.rows, lambda prompt: digest(prompt) in answered)
        room = MAX_REQUEST_BYTES - _SPARE_BYTES - len(json.dumps(body))
        body["conversation_history"] = transcript.trimmed(history, room)
    return body


def _follows_a_cut_turn(task: Task) -> bool:
    sent = task.conversation.tasks.filter(transcript_mark__isnull=False, pk__lt=task.pk).order_by("-id")
    last = sent.values_list("state", "error_code").first()
    return last is not None and (last[0] == State.CANCELED or last[1] == "hermes_interrupted")
