"""The life of a worker: spawned, given more messages, finished, and at last forgotten."""

from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from a2a import grants, hermes_db
from a2a.dispatch import cancellation
from a2a.ledger import events, queries, submit
from a2a.ledger.conversations import Holder
from a2a.ledger.states import ACTIVE, State
from a2a.ledger.submit import Submission
from a2a.models import Conversation, Kind, Task, Worker, delegation_settings
from a2a.workers import process
from a2a.workers.backend import OneShotBackend
from a2a.workers.process import FOLDER, RunFiles
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from hermesbridge.models import Client
from hermesbridge.storage import data_folder

MAX_LISTED = 50
_REVIVAL = """\
You worked on a task before, and now there is a new message about it.

## The first task
{task}

## Your last report
{report}

## The new message
{text}"""
START_SECONDS = 10
OUTPUT_CHARACTERS = 8000


async def spawn(caller: Caller, text: str) -> Task:
    """Start a worker, and give its run once that has started."""
    folder = await pools.quick(grants.worker_folder, caller)
    await pools.quick(process.command)
    holder = Holder.of(caller)
    return await _once_started(holder, await pools.database(_record_spawn, holder, folder, text))


async def message(holder: Holder, run: Task, text: str) -> tuple[Task, bool]:
    """Send a worker more text. Give its run, and whether the text was delivered."""
    worker = run.conversation.worker
    await pools.quick(grants.require_worker, worker)
    await pools.quick(process.command)
    run, delivered = await pools.database(_record_revival, holder, worker.public_id, text)
    if delivered:
        run = await _once_started(holder, run)
    return run, delivered


async def finish(holder: Holder, run: Task, *, kill: bool) -> Task:
    """Finish a worker for good unless it still runs, and give its latest run. `kill` ends it first."""
    worker_id = run.conversation.worker.public_id
    if kill:
        await cancellation.cancel(run)
    return await pools.storing(_record_finish, holder, worker_id)


def latest_run(holder: Holder, worker_id: str) -> Task:
    """Load a worker's latest run, with its conversation and the worker.

    Another holder's worker looks like one that does not exist.
    """
    run = _runs().filter(conversation__worker__public_id=worker_id).first()
    if run is None or run.holder != holder.name:
        raise BridgeError(
            "worker_not_found",
            f"You have no worker {clip(worker_id, 80)!r}.",
            "Action status with no worker_id lists yours.",
            status=404,
        )
    return run


def latest_runs(holder: Holder) -> list[Task]:
    """List the latest run of each worker: the running, then the most recently started."""
    later = Task.objects.filter(conversation=OuterRef("conversation"), kind=Kind.WORKER, pk__gt=OuterRef("pk"))
    # Apart and unordered, or SQLite would walk all of the holder's tasks for the sake of their order.
    runs = Task.objects.filter(holder=holder.name, kind=Kind.WORKER).order_by().values("pk")
    own = _runs().filter(~Exists(later), pk__in=runs)
    return [*own.filter(state__in=ACTIVE), *own.exclude(state__in=ACTIVE)[:MAX_LISTED]][:MAX_LISTED]


def output_so_far(run: Task) -> str:
    """A worker prints nothing before its report, so its steps come from Hermes's transcript."""
    parts = (hermes_db.latest_steps(run.prompt_hash, run.created_at), RunFiles.of(run).printed(OUTPUT_CHARACTERS))
    return "\n".join(filter(None, parts))


def forget_old(cutoff: datetime) -> None:
    alive = Task.objects.filter(Q(state__in=ACTIVE) | Q(updated_at__gte=cutoff), kind=Kind.WORKER)
    old = Worker.objects.exclude(conversation__in=alive.values("conversation"))
    _forget(old)
    # The ledger keeps an open conversation that has a name, and deletes a closed one along with its worker.
    Conversation.objects.filter(worker__in=old).update(status=Conversation.Status.CLOSED)
    for folder in list((data_folder.path() / FOLDER).glob("*")):
        if not alive.filter(public_id=folder.name).exists():
            RunFiles(folder).remove()


@transaction.atomic
def _record_spawn(holder: Holder, folder: str, text: str) -> Task:
    worker = Worker(folder=folder, first_task=text)
    run = _submit(holder, text, conversation_key=worker.public_id, folder=folder)
    worker.conversation = run.conversation
    worker.save()
    return latest_run(holder, worker.public_id)


@transaction.atomic
def _record_revival(holder: Holder, worker_id: str, text: str) -> tuple[Task, bool]:
    """Give the worker's run, and whether it is a new one that was given the text."""
    last = latest_run(holder, worker_id)
    worker = last.conversation.worker
    if last.state in ACTIVE:
        return last, False
    if worker.finished_at:
        raise BridgeError(
            "worker_finished",
            f"Worker {worker} is finished, and its task is forgotten.",
            "Spawn a new one with the whole task.",
            status=409,
        )
    worker.session_id = RunFiles.of(last).resumable_session()
    worker.save(update_fields=["session_id"])
    prompt = text if worker.session_id else _revival_prompt(worker.first_task, last, text)
    _submit(holder, prompt, context_id=last.conversation.context_id, folder=worker.folder)
    return latest_run(holder, worker_id), True


def _record_finish(holder: Holder, worker_id: str) -> Task:
    """Forget the task of a worker that has ended. Its report stays on the ledger, so this can be repeated."""
    with transaction.atomic():
        last = latest_run(holder, worker_id)
        if last.state in ACTIVE:
            return last
        _forget(Worker.objects.filter(public_id=worker_id))
    for run in _runs_of(last):
        RunFiles.of(run).remove()
    return latest_run(holder, worker_id)


async def _once_started(holder: Holder, run: Task) -> Task:
    await queries.wait(run, START_SECONDS, lambda now: now.state not in (State.QUEUED, State.SUBMITTED))
    return await pools.database(latest_run, holder, run.conversation.worker.public_id)


def _submit(holder: Holder, prompt: str, folder: str, conversation_key: str = "", context_id: str = "") -> Task:
    process.require_fit(prompt)
    most = delegation_settings().agents_max_workers
    if Task.objects.filter(kind=Kind.WORKER, state__in=ACTIVE).count() >= most:
        raise BridgeError(
            "too_many_workers",
            f"The limit of {most} running at once (agents_max_workers) is reached.",
            "Wait for a worker to end, or finish one with kill.",
            retryable=True,
            status=429,
        )
    client = Client.objects.filter(pk=holder.client_id or 0).first()
    submission = Submission(
        holder,
        prompt,
        Kind.WORKER,
        conversation_key,
        context_id,
        sender=("bridge", client.name) if client else ("", ""),
        backend=OneShotBackend.name,
        project_path=folder,
    )
    return submit.submit(submission)[0]


def _revival_prompt(first_task: str, last: Task, text: str) -> str:
    # Only the report may be cut to fit. Else one long report would make its worker unrevivable.
    report = last.result or f"None: that run ended as {last.state}. {last.error_message}"
    room = process.MAX_PROMPT_BYTES - len(_REVIVAL.format(task=first_task, report="", text=text).encode())
    if len(report.encode()) > room:
        notice = "\n[Cut to fit.]"
        report = report.encode()[: max(room - len(notice.encode()), 0)].decode(errors="ignore") + notice
    return _REVIVAL.format(task=first_task, report=report, text=text)


def _runs_of(run: Task) -> list[Task]:
    return list(_runs().filter(conversation=run.conversation_id).defer("result"))


def _forget(workers: QuerySet[Worker]) -> None:
    if workers.filter(finished_at=None).update(first_task="", finished_at=timezone.now()):
        transaction.on_commit(events.prompt_erased.notify)


def _runs() -> QuerySet[Task]:
    return Task.objects.filter(kind=Kind.WORKER).select_related("conversation__worker").order_by("-id")
