"""The body of the request that starts a run."""

import json
from typing import Any

from a2a.backends.runs import pictures, questions, sessions, transcript
from a2a.backends.runs.gateway import GatewayApi
from a2a.hermes_output.prompts import AFTER_UNFINISHED
from a2a.ledger import kinds
from a2a.ledger.holders import OWNER
from a2a.ledger.states import State
from a2a.models import Task
from a2a.task_tools import terms
from hermesbridge.background import pools
from hermesbridge.hermes.features import MAX_REQUEST_BYTES, ApiFeatures
from hermesbridge.lib.text import digest
from identity.hermes_plugin.terms import KEY

_SPARE_BYTES = 1000


async def body_of(
    api: GatewayApi, task: Task, session: sessions.Session, features: ApiFeatures, answered: set[str]
) -> dict[str, Any]:
    """Besides the prompt and the history, it keeps the model from taking up an earlier turn that was cut off."""
    body: dict[str, Any] = {"input": task.prompt, "session_id": session.id}
    told = None if task.holder == OWNER.name else await pools.quick(terms.of, task)
    if told:
        body[KEY] = told
    instructions = [
        task.instructions,
        told["briefing"] if told else "",
        questions.ASK_FOR_MARK if kinds.of(task.kind).may_ask else "",
    ]
    send_history = not features.loads_history
    if features.loads_history:
        left = transcript.open_end(session.rows)
        if left and left.get("role") == "user":
            # Hermes merges a lone prompt into the next, in later turns too, so the notice must be stored between them.
            body["input"] = AFTER_UNFINISHED + task.prompt
            send_history = await sessions.shows_all(api, task, session)
        elif not session.rows:
            # A run that may load history leaves its subagents in the background, and their results for a later turn.
            # Naming an earlier response rules that out, and Hermes ignores one that it does not know.
            body["previous_response_id"] = "none"
        elif left is not None or await pools.database(_follows_a_cut_turn, task):
            instructions.append(AFTER_UNFINISHED.strip())
    body["instructions"] = "\n\n".join(filter(None, instructions)) or None
    if task.attachments:
        body["input"] = await pools.slow(pictures.input_of, task, body["input"])
    if send_history:
        history = transcript.history(session.rows, lambda prompt: digest(prompt) in answered)
        room = MAX_REQUEST_BYTES - _SPARE_BYTES - len(json.dumps(body))
        body["conversation_history"] = transcript.trimmed(history, room)
    return body


def _follows_a_cut_turn(task: Task) -> bool:
    sent = task.conversation.tasks.filter(transcript_mark__isnull=False, pk__lt=task.pk).order_by("-id")
    last = sent.values_list("state", "error_code").first()
    return last is not None and (last[0] == State.CANCELED or last[1] == "hermes_interrupted")
