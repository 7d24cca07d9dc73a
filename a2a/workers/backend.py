"""Whether a client's worker may run.

The `one-shot` backend: a turn is a process of Hermes's. Its id is that one's mark, and its tag the task's id.
"""

import asyncio
import os
import subprocess
from dataclasses import replace
from functools import partial
from typing import Any

from a2a import grants
from a2a.backend_base import Backend, Claim, Evidence, Turn
from a2a.ledger import kinds, queries, transitions
from a2a.ledger.states import ACTIVE, Outcome, State
from a2a.models import Task, Worker, delegation_settings
from a2a.workers import process
from a2a.workers.process import RunFiles
from hermesbridge import hermes
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access
from hermesbridge.lib import processes, program, worker_calls
from hermesbridge.models import Group
from hermesbridge.storage import copies, data_folder, failures
from tools.access.paths import PathAccess


def require_workers(caller: Caller) -> None:
    access.require_writing(caller)
    if not delegation_settings().agents_enabled:
        raise access.switched_off("agents_enabled")


def default_folder(caller: Caller) -> str:
    folder = PathAccess(caller).default_folder()
    _require_writable(caller, folder)
    if not os.path.isdir(folder):
        raise BridgeError(
            "not_found", f"The default folder {folder} is gone.", "Ask the owner to restore it.", status=404
        )
    return folder


def require(worker: Worker) -> None:
    """Refuse a worker that may not run now. The worker must have been loaded with its conversation."""
    caller = access.client_now(worker.conversation.client_id, Group.WORKERS)
    require_workers(caller)
    _require_writable(caller, worker.folder)


def objection(worker: Worker) -> BridgeError | None:
    try:
        require(worker)
    except BridgeError as error:
        return error
    return None


def objection_to_run(task: Task) -> str:
    worker = getattr(task.conversation, "worker", None)
    why = objection(worker) if worker and task.state in ACTIVE else None
    return why.message if why else ""


def _require_writable(caller: Caller, folder: str) -> None:
    grants.require_roots(caller)
    if not PathAccess(caller).locate(folder).writable:
        raise BridgeError(
            "read_only",
            f"Workers run in {folder}, which is read-only.",
            f"The owner can make it writable with `{program.NAME} root add PATH`.",
            status=403,
        )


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
        await pools.quick(require, worker)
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
        raise BridgeError(
            "routing_conflict",
            "This conversation is a worker's.",
            "Use the agents tool, or a new conversation_key.",
            status=409,
        )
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
            while child.poll() is None if child else task.hermes_id and processes.find(task.hermes_id):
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
    if why := await pools.quick(objection, await pools.database(_worker_of, task)):
        return replace(canceled, error_code=why.code, error_message=f"The worker was ended. {why.message}")
    return canceled
