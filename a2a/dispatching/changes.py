"""The checkpoint around a task that has a project, and the change that comes of it."""

from contextlib import suppress

from django.db import DatabaseError
from django.db.models import Q

from a2a.ledger import notifications
from a2a.ledger.states import FINAL, State
from a2a.models import Kind, Task
from hermesbridge.background import pools
from hermesbridge.lib.notifier import listening
from hermesbridge.storage import failures
from tools.changes import checkpoints
from tools.models.changes import Cause, Checkpoint

_OVER = Q(state__in=FINAL) | Q(state=State.OUTCOME_UNKNOWN, held_until=None)


async def begin(task: Task) -> None:
    """Take the checkpoint of a task that is about to be sent."""
    if not task.project_path:
        return
    await drop(task)
    client, worker = await pools.database(lambda: (task.conversation.client, _worker_id(task)))
    point = await checkpoints.begin(
        task.conversation.client_id,
        client.name if client else task.holder,
        "worker" if worker else "task",
        task.public_id,
        task.title or worker or task.public_id,
        task.project_path,
    )
    await failures.persist(_save, task, checkpoint=point.id)


async def finish(task: Task) -> None:
    """Close the task's checkpoint, if it has one open, and note on the task what changed."""
    if task.state == State.QUEUED:
        await drop(task)
    elif task.checkpoint:
        done = await checkpoints.finish(task.checkpoint)
        change = {"change_id": int(done.change_id) if done.change_id else None, "files": done.files}
        await failures.persist(_save, task, checkpoint="", files_note=done.note, **change)


async def drop(task: Task) -> None:
    """Close the checkpoint of an attempt that Hermes did not take. What changed meanwhile is not the task's."""
    if task.checkpoint:
        await checkpoints.discard(task.checkpoint)
        await failures.persist(_save, task, checkpoint="")


async def close_leftovers() -> None:
    """Close the checkpoints of tasks that ended with no follower, as when one of unknown outcome is cancelled."""
    with listening(notifications.checkpointed_changed) as listener:
        while True:
            for task in await pools.database(_left_open):
                await (finish(task) if task.hermes_id or task.transcript_mark is not None else drop(task))
            await listener.wait()


def drop_unnamed() -> None:
    """Remove each checkpoint that the last server opened, and had no time to note on its task, which it never sent.

    Left open, it would pass for work that overlaps every later change there. Retention frees what it held.
    """
    named = Task.objects.exclude(checkpoint="").order_by().values("checkpoint")
    with suppress(DatabaseError):  # A full disk is no reason not to start, and the next start tries again.
        Checkpoint.objects.filter(cause__in=(Cause.TASK, Cause.WORKER)).exclude(token__in=named).delete()


def _left_open() -> list[Task]:
    still_open = Task.objects.exclude(checkpoint="").order_by()
    return list(Task.objects.filter(_OVER, pk__in=still_open.values("pk")).order_by().defer("result"))


def _worker_id(task: Task) -> str:
    return task.conversation.key if task.kind == Kind.WORKER else ""


def _save(task: Task, **values: object) -> None:
    Task.objects.filter(pk=task.pk).update(**values)
    vars(task).update(values)
