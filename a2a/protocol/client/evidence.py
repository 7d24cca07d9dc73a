"""Looking for what became of a turn: by its id, then in its context's list, then in the context's log."""

from collections import deque
from dataclasses import replace
from pathlib import Path

from a2a.backend_interface import Evidence
from a2a.ledger.states import Outcome, State
from a2a.models import Task
from a2a.protocol import wire
from a2a.protocol.client import contexts, replies, rpc
from a2a.protocol.client.replies import AgentReply
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import digest

NOTES = "\n\n[Notes from Hermes Bridge]\n"
"""A2A has no system prompt, so a task's instructions follow its prompt, after this."""

_given_up: deque[int] = deque(maxlen=1000)
"""Tasks that the agent has failed or forgotten. Asking again would only use up its rate limit."""


async def look(task: Task) -> Evidence:
    context_id = await pools.database(contexts.of, task)
    path = contexts.log_of(context_id)
    nothing = Evidence(active_at=await pools.quick(contexts.grown_at, path))
    if not task.hermes_id and not await pools.database(_is_only_unresolved, task):
        return nothing
    problem = None
    try:
        found = None if task.pk in _given_up else await _from_agent(task, context_id)
        if found:
            return replace(found, active_at=nothing.active_at)
    except BridgeError as error:
        problem = error
        if error.code == "a2a_task_not_found":
            _given_up.append(task.pk)
    if outcome := await _from_log(task, path):
        return replace(nothing, outcome=replace(outcome, source="conversation_store"))
    if problem and not nothing.active_at:
        raise problem
    return nothing


async def _from_agent(task: Task, context_id: str) -> Evidence | None:
    source = "hermes_task" if task.hermes_id else "a2a_list"
    reply = await _ask(task, context_id)
    if reply is None:
        return None
    await pools.database(_note_id, task, reply.task_id)
    outcome = reply.outcome()
    if outcome is None:
        return Evidence(running=True)
    if outcome.state != State.OUTCOME_UNKNOWN:
        return Evidence(replace(outcome, source=source))
    if reply.is_over:
        _given_up.append(task.pk)
    return None


async def _ask(task: Task, context_id: str) -> AgentReply | None:
    address = await rpc.locate(task.conversation.profile)
    rpc.spend_look()
    if task.hermes_id:
        return AgentReply.of(await rpc.call(address, "GetTask", {"id": task.hermes_id, "historyLength": 0}, wire.Task))
    known = await pools.database(_ids_of_others, task)
    if known is None:
        return None
    wanted = {"contextId": context_id, "pageSize": 100, "historyLength": 0, "includeArtifacts": True}
    page = await rpc.call(address, "ListTasks", wanted, wire.TaskPage)
    strangers = [found for found in page.tasks if found.context_id == context_id and found.id not in known]
    if len(strangers) != 1 or page.next_page_token:
        return None
    return AgentReply.of(strangers[0])


async def _from_log(task: Task, path: Path) -> Outcome | None:
    if task.transcript_mark is None:
        return None
    turns = await pools.slow(contexts.turns_after, path, task.transcript_mark)
    if task.hermes_id:
        matching = [turn for turn in turns if turn.task_id == task.hermes_id]
    else:
        matching = [turn for turn in turns if _has_prompt(turn, task)]
    ending = matching[0].ending if len(matching) == 1 else None
    if ending is None:
        return None
    await pools.database(_note_id, task, matching[0].task_id)
    if ending.strip().startswith(replies.FAILED):
        return replies.failure(ending)
    # Another profile runs as a subprocess, whose error output could pass for a reply.
    if replies.could_be_a_notice(ending.strip()) or task.conversation.profile != "default":
        return None
    return replies.answered(ending)


def _has_prompt(turn: contexts.LoggedTurn, task: Task) -> bool:
    without_notes = turn.prompt.rpartition(NOTES)[0]
    return task.prompt_hash in (digest(turn.prompt), digest(without_notes))


def _ids_of_others(task: Task) -> set[str] | None:
    """Give the agent's ids for the conversation's other turns. None if retention has deleted any of them."""
    others = list(task.conversation.tasks.exclude(pk=task.pk).values_list("hermes_id", flat=True))
    return None if len(others) + 1 < task.conversation.turn_count else set(others)


def _is_only_unresolved(task: Task) -> bool:
    return not task.conversation.tasks.filter(state=State.OUTCOME_UNKNOWN).exclude(pk=task.pk).exists()


def _note_id(task: Task, hermes_id: str) -> None:
    """Keep an id that recovery found, or a later search could take that turn for another task's."""
    Task.objects.filter(pk=task.pk, hermes_id="").update(hermes_id=hermes_id)
    task.hermes_id = hermes_id
