"""What a client does to its workers. Each gives the worker's latest run, once that has taken effect."""

from a2a.dispatching import cancelling
from a2a.ledger import queries
from a2a.ledger.holders import Holder
from a2a.ledger.states import State
from a2a.models import Task
from a2a.workers import launch, permission, records
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools

START_SECONDS = 10


async def spawn(caller: Caller, text: str) -> Task:
    folder = await pools.quick(permission.default_folder, caller)
    await pools.quick(launch.command)
    holder = Holder.of(caller)
    return await _once_started(holder, await pools.database(records.spawn, holder, folder, text))


async def message(holder: Holder, run: Task, text: str) -> tuple[Task, bool]:
    """Send a worker more text. Give its run, and whether the text was delivered."""
    worker = run.conversation.worker
    await pools.quick(permission.require, worker)
    await pools.quick(launch.command)
    run, delivered = await pools.database(records.revive, holder, worker.public_id, text)
    return await _once_started(holder, run) if delivered else run, delivered


async def finish(holder: Holder, run: Task, *, kill: bool) -> Task:
    worker_id = run.conversation.worker.public_id
    if kill:
        await cancelling.cancel(run)
    return await pools.storing(records.finish, holder, worker_id)


async def _once_started(holder: Holder, run: Task) -> Task:
    await queries.wait(run, START_SECONDS, lambda now: now.state not in (State.QUEUED, State.SUBMITTED))
    return await pools.database(records.latest_run, holder, run.conversation.worker.public_id)
