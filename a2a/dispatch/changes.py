"""The change that stands for all that a task did.

A confined task's patches and commands record their own. An unconfined task gets a checkpoint on its project.
"""

import logging
from datetime import datetime

from django.db import DatabaseError
from django.db.models import Q, QuerySet

from a2a import grants
from a2a.ledger import events
from a2a.ledger.states import FINAL, NotTaken, State
from a2a.models import Kind, Task
from a2a.task_tools import turns
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.notifier import listening
from hermesbridge.storage import failures
from tools.changes import checkpoints
from tools.changes.gap_question import NeedsAYes
from tools.changes.outcome import ChangeReport
from tools.fs.paths import is_inside
from tools.models.changes import Cause, Checkpoint

logger = logging.getLogger(__name__)

UNDONE = "What it changed has been undone."
PARTLY_UNDONE = "Part of what it changed has been undone."

_IN_CASE = "Hermes was gone when this began."
_OVER = Q(state__in=FINAL) | Q(state=State.OUTCOME_UNKNOWN, held_until=None)


async def begin(task: Task) -> None:
    """Take the checkpoint of a task that is about to be sent. If that cannot be had, it is not sent.

    `NeedsAYes` is raised if the owner must be asked first.
    """
    if grants.is_confined(task) or not task.project_path:
        return
    if task.kind == Kind.EPIC:  # Its cards outlast it.
        return
    await drop(task)
    try:
        await _open(task)
    except NeedsAYes:
        raise
    except BridgeError as error:
        raise NotTaken(error.code, error.cause, error.remedy, busy=True) from None


async def note_hermes_gone(task: Task) -> None:
    """Record what a task has changed so far, since the owner may work on for long before it is settled.

    A second checkpoint covers the case that Hermes was only out of reach. It counts only after `note_hermes_at_work`.
    """
    if not task.checkpoint or await _is_only_in_case(task):
        return
    await checkpoints.finish(task.checkpoint)
    try:
        await _open(task, note=_IN_CASE)
    except BridgeError as error:
        logger.warning("Should Hermes go on with %s, that cannot be undone. %s", task, error.cause)


async def note_hermes_at_work(task: Task, at: datetime) -> None:
    if task.checkpoint:
        await pools.database(_in_case(task).filter(at__lt=at).update, note="")


async def _is_only_in_case(task: Task) -> bool:
    if not task.checkpoint:
        return False
    return await pools.database(_in_case(task).exists)


def _in_case(task: Task) -> QuerySet[Checkpoint]:
    return Checkpoint.objects.filter(token=task.checkpoint, note__startswith=_IN_CASE)


async def _open(task: Task, note: str = "") -> None:
    client = await pools.database(lambda: task.conversation.client)
    point = await checkpoints.begin(
        task.conversation.client_id,
        client.name if client else task.holder,
        _cause(task),
        task.public_id,
        _label(task),
        task.project_path,
        task_id=task.public_id,
        note=note,
    )
    await failures.persist(_save, task, checkpoint=point.id)


async def finish(task: Task) -> None:
    """End all that the task has going, and note on it what it changed."""
    if task.state == State.QUEUED:
        await drop(task)
        return
    turn = await turns.end(task)
    has_unsummed_work = turn.has_called and not turn.is_summed_up
    if await _is_only_in_case(task):
        await checkpoints.discard(task.checkpoint)
    if task.checkpoint or has_unsummed_work:
        done = await checkpoints.finish(task.checkpoint) if task.checkpoint else ChangeReport()
        whole = await checkpoints.pool(checkpoints.sum_up_task, task.public_id, _cause(task), _label(task))
        if whole.change_id != done.change_id:
            done = whole
        change = {"change_id": int(done.change_id) if done.change_id else None, "files": done.files}
        note = f"{done.note} {_outside_its_project(task, done)}".strip()
        await failures.persist(_save, task, checkpoint="", files_note=note, **change)
    turn.is_summed_up = True


async def drop(task: Task) -> None:
    """Close the checkpoint of an attempt that Hermes did not take. What changed meanwhile is not the task's."""
    if task.checkpoint:
        await checkpoints.discard(task.checkpoint)
        await failures.persist(_save, task, checkpoint="")


async def close_leftovers() -> None:
    """Finish the tasks that ended with no follower, as when one of unknown outcome is cancelled, and forget turns."""
    with listening(events.sent_task_changed) as listener:
        while True:
            for task in await pools.database(_left_open, list(turns.under_way)):
                was_sent = task.hermes_id or task.transcript_mark is not None
                if was_sent:
                    await finish(task)
                else:
                    await drop(task)
                turns.under_way.pop(task.public_id, None)
            await listener.wait()


def drop_unnamed() -> None:
    """Remove each checkpoint that the last server opened, and had no time to note on its task, which it never sent.

    Left open, it would pass for work that overlaps every later change there. Retention frees what it held.
    """
    named = Task.objects.exclude(checkpoint="").order_by().values("checkpoint")
    try:
        Checkpoint.objects.filter(cause__in=(Cause.TASK, Cause.WORKER)).exclude(token__in=named).delete()
    except DatabaseError as error:  # A full disk is no reason not to start.
        logger.warning("The checkpoints of unsent tasks stay until the next start: %s", error)


def note_undo(task_id: str, files: list[dict[str, str]], is_any_undone: bool) -> None:
    """Keep a finished task's list of files true, after an undo or a redo."""
    for task in Task.objects.filter(public_id=task_id).exclude(change_id=None).only("files_note"):
        note = task.files_note.removeprefix(UNDONE).removeprefix(PARTLY_UNDONE).strip()
        if is_any_undone:
            note = f"{PARTLY_UNDONE if files else UNDONE} {note}".strip()
        _save(task, files=files, files_note=note)


def _left_open(with_turns: list[str]) -> list[Task]:
    still_open = Task.objects.exclude(checkpoint="").order_by().values_list("public_id", flat=True)
    over = Task.objects.filter(_OVER, public_id__in=[*with_turns, *still_open])
    return list(over.select_related("conversation").order_by().defer("result"))


def _outside_its_project(task: Task, done: ChangeReport) -> str:
    if task.project_path and not all(is_inside(file["path"], task.project_path) for file in done.files):
        return "Some of these lie outside its project."
    return ""


def _cause(task: Task) -> Cause:
    return Cause.WORKER if task.kind == Kind.WORKER else Cause.TASK


def _label(task: Task) -> str:
    if task.title:
        return task.title
    return task.conversation.key if task.kind == Kind.WORKER else task.public_id


def _save(task: Task, **values: object) -> None:
    Task.objects.filter(pk=task.pk).update(**values)
    vars(task).update(values)
