"""The `one-shot` backend: a turn is a process of Hermes's. Its id is that one's mark, and its tag the task's id."""

import asyncio
import subprocess
from dataclasses import replace
from functools import partial
from typing import Any

from a2a import grants
from a2a.backend_interface import Backend, Claim, Evidence, Turn
from a2a.ledger import kinds, queries, submit, transitions
from a2a.ledger.states import Outcome, State
from a2a.models import Task, Worker
from a2a.workers import process
from a2a.workers.process import RunFiles
from hermesbridge import hermes
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib import processes, worker_calls
from hermesbridge.storage import copies, data_folder, failures

POLL_SECONDS = 0.1
GRACE_SECONDS = 0.2
_CUT_OFF = (
    "The bridge stopped just as it was starting this worker, so the run was ended. "
    "Part of it may have been done, so check before you start it again."
)

# Searches can fill the slow pool for seconds, and the kill switch must not wait behind them.
_ending = pools.Pool("ending-workers", 8)


class OneShotBackend(Backend):
    name = "one-shot"
    confines = True

    async def prepare(self, task: Task) -> Turn:
        worker = await pools.database(_worker_of, task)
        await pools.quick(grants.require_worker, worker)
        command = await pools.quick(process.command)
        task.project_entered = True
        return Turn(partial(_send, command, task, worker))

    async def resume(self, task: Task) -> Outcome:
        if task.hermes_id:
            return await _follow(task, None)
        # The last server died in the instant of starting it. What cannot be followed must not run on.
        await end_processes(task)
        outcome = await _follow(task, None)
        return replace(outcome, error_message=_CUT_OFF) if outcome.state == State.FAILED else outcome

    async def stop(self, task: Task) -> Outcome | None:
        await end_processes(task)
        return None

    async def recover(self, task: Task) -> Evidence:
        if task.hermes_id and processes.find(task.hermes_id):
            return Evidence(running=True)
        return Evidence(replace(await self.resume(task), source="hermes_task"))

    async def describe(self) -> dict[str, Any]:
        return {"endpoint": str(await pools.quick(hermes.binary)), "health": None, "agent_card": None}


async def end_processes(task: Task) -> None:
    """End the run's own process, and whatever it has started."""
    if task.error_code != copies.CODE:
        await _ending(processes.end_tree, task.hermes_id, task.public_id, grace=GRACE_SECONDS)


def _worker_of(task: Task) -> Worker:
    worker = Worker.objects.select_related("conversation").filter(conversation=task.conversation_id).first()
    if worker is None or not kinds.of(task.kind).owns_conversation:
        raise submit.worker_conversation_refusal()
    return worker


async def _send(command: list[str], task: Task, worker: Worker, claim: Claim) -> Outcome:
    await claim()
    try:
        child = await pools.quick(process.start, command, task, worker)
    except BridgeError as error:
        return Outcome.failure(error)
    await failures.persist(transitions.record_acceptance, task, processes.mark(child.pid))
    return await _follow(task, child)


async def _follow(task: Task, child: subprocess.Popen[bytes] | None) -> Outcome:
    with worker_calls.watching(processes.mark(child.pid) if child else task.hermes_id):
        try:
            while _is_running(task, child):
                await asyncio.sleep(POLL_SECONDS)
        except asyncio.CancelledError:
            if data_folder.is_replaced():  # No later server would follow it, so no kill switch could end it.
                await end_processes(task)
            raise
    outcome = await pools.quick(RunFiles.of(task).outcome, child.returncode if child else None)
    await end_processes(task)
    if outcome.state == State.COMPLETED or not (await pools.database(queries.fresh, task)).cancel_requested:
        return outcome
    canceled = Outcome(State.CANCELED, outcome.result, usage=outcome.usage, stopped=True)
    if why := await pools.quick(grants.objection_to_worker, await pools.database(_worker_of, task)):
        return replace(canceled, error_code=why.code, error_message=f"The worker was ended. {why.message}")
    return canceled


def _is_running(task: Task, child: subprocess.Popen[bytes] | None) -> bool:
    if child:
        return child.poll() is None
    return bool(task.hermes_id and processes.find(task.hermes_id))
