"""Looking for what became of a turn: by id, then in the context's list, then in the conversation file."""

import os
from collections import deque
from dataclasses import replace
from pathlib import Path

from a2a import wire
from a2a.backends.a2a_plugin import contexts, conversation_file, discovery, notices, replies, rpc
from a2a.backends.a2a_plugin.replies import Reply
from a2a.backends.base import Evidence
from a2a.ledger.outcomes import Outcome
from a2a.ledger.states import State
from a2a.models import Task, delegation_settings
from hermesbridge import hermes
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import digest

NOTES = "\n\n[Notes from Hermes Bridge]\n"
"""A2A has no system prompt, so a task's instructions follow its prompt, after this."""

_given_up: deque[int] = deque(maxlen=1000)
"""Tasks that the agent has failed or forgotten. Asking again would only use up its rate limit."""


def file_of(context_id: str) -> Path:
    chosen = os.path.expanduser(delegation_settings().hermes_a2a_conversation_dir)
    return hermes.home() / (chosen or "a2a_conversations") / f"{context_id}.jsonl"


async def look(task: Task) -> Evidence:
    context_id = await pools.database(contexts.of, task)
    path = file_of(context_id)
    nothing = Evidence(active_at=await pools.quick(conversation_file.grown_at, path))
    if not task.hermes_id and not await pools.database(contexts.is_only_unresolved, task):
        return nothing
    problem = None
    try:
        if task.pk not in _given_up and (found := await _from_agent(task, context_id)):
            return replace(found, active_at=nothing.active_at)
    except BridgeError as error:
        problem = error
        if error.code == "a2a_task_not_found":
            _given_up.append(task.pk)
    if outcome := await _read(task, path):
        return replace(nothing, outcome=replace(outcome, source="conversation_store"))
    if problem and not nothing.active_at:
        raise problem
    return nothing


async def _from_agent(task: Task, context_id: str) -> Evidence | None:
    source = "hermes_task" if task.hermes_id else "a2a_list"
    reply = await _ask(task, context_id)
    if reply is None:
        return None
    await pools.database(contexts.note_id, task, reply.task_id)
    outcome = reply.outcome()
    if outcome is None:
        return Evidence(running=True)
    if outcome.state != State.OUTCOME_UNKNOWN:
        return Evidence(replace(outcome, source=source))
    if reply.is_over:
        _given_up.append(task.pk)
    return None


async def _ask(task: Task, context_id: str) -> Reply | None:
    address = await discovery.locate(task.conversation.profile)
    rpc.spend_look()
    if task.hermes_id:
        return Reply.of(await rpc.call(address, "GetTask", {"id": task.hermes_id, "historyLength": 0}, wire.Task))
    known = await pools.database(contexts.ids_of_others, task)
    if known is None:
        return None
    wanted = {"contextId": context_id, "pageSize": 100, "historyLength": 0, "includeArtifacts": True}
    page = await rpc.call(address, "ListTasks", wanted, wire.TaskPage)
    strangers = [found for found in page.tasks if found.context_id == context_id and found.id not in known]
    return Reply.of(strangers[0]) if len(strangers) == 1 and not page.next_page_token else None


async def _read(task: Task, path: Path) -> Outcome | None:
    if task.transcript_mark is None:
        return None
    turns = await pools.slow(conversation_file.turns_after, path, task.transcript_mark)
    if task.hermes_id:
        matching = [turn for turn in turns if turn.task_id == task.hermes_id]
    else:
        matching = [t for t in turns if task.prompt_hash in (digest(t.prompt), digest(t.prompt.rpartition(NOTES)[0]))]
    if len(matching) != 1 or (ending := matching[0].ending) is None:
        return None
    await pools.database(contexts.note_id, task, matching[0].task_id)
    if ending.strip().startswith(notices.FAILED):
        return replies.failure(ending)
    # Another profile runs as a subprocess, whose error output could pass for a reply.
    if notices.could_be_one(ending.strip()) or task.conversation.profile != "default":
        return None
    return replies.answered(ending)
