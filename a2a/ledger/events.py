"""News of tasks: waking those who wait for it, a running task's text so far, and its steps, which alone are stored."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from django.db import transaction
from django.dispatch import Signal

from a2a.ledger.states import IN_FLIGHT, State
from a2a.models import Task
from hermesbridge.lib import redaction
from hermesbridge.lib.notifier import Notifier
from hermesbridge.lib.text import clip, encodable

MAX_PROGRESS_CHARACTERS = 1_000_000
MAX_STEPS = 50
PREVIEW_CHARACTERS = 200

task_ended = Signal()
"""Sent with `task` inside the transaction that makes it final or `outcome_unknown`, so twice if it settles later."""
queue_changed = Notifier()
"""A task was added or changed state, so another may be ready to send."""
unknown_changed = Notifier()
"""A task's outcome became unknown, or such a task changed."""
prompt_erased = Notifier()
sent_task_changed = Notifier()
"""A task that was sent has stopped, or one changed whose checkpoint is open."""


class TaskNotifiers:
    def __init__(self) -> None:
        self.changed = Notifier()
        """The task's row changed."""
        self.progressed = Notifier()
        """Its `Progress` changed."""


@dataclass
class Progress:
    tool: str = ""
    text: str = ""


_notifiers: WeakValueDictionary[int, TaskNotifiers] = WeakValueDictionary()
_progress: dict[int, Progress] = {}


def notifiers_of(task: Task) -> TaskNotifiers:
    """Call it on the event loop, and keep the answer for as long as you listen."""
    return _notifiers.setdefault(task.pk, TaskNotifiers())


def announce(task: Task, *, to_queue: bool = True) -> None:
    """Wake the task's waiters and the dispatcher, once the current transaction commits."""
    is_unknown = task.state == State.OUTCOME_UNKNOWN

    def notify() -> None:
        if notifiers := _notifiers.get(task.pk):
            notifiers.changed.notify()
        if to_queue:
            queue_changed.notify()
        if is_unknown:
            unknown_changed.notify()
        has_stopped = task.rights and task.state not in IN_FLIGHT
        if task.checkpoint or has_stopped:
            sent_task_changed.notify()

    transaction.on_commit(notify)


def progress_of(task: Task) -> Progress | None:
    return _progress.get(task.pk)


def report_progress(task: Task, *, tool: str | None = None, more_text: str = "") -> None:
    progress = _progress.setdefault(task.pk, Progress())
    if tool is not None:
        progress.tool = tool
    if len(progress.text) < MAX_PROGRESS_CHARACTERS:
        progress.text += encodable(more_text)
    if notifiers := _notifiers.get(task.pk):
        notifiers.progressed.notify()


def forget_progress(task: Task) -> None:
    _progress.pop(task.pk, None)


def start_step(task: Task, tool: str, preview: str, seq: int | None) -> bool:
    """Add a step to the task in hand, unless `seq` shows that the event is one heard before a restart."""
    if _was_heard(task, seq):
        return False
    preview = redaction.command_line(preview[: 10 * PREVIEW_CHARACTERS])
    step = {"tool": clip(tool, 100), "preview": clip(preview, PREVIEW_CHARACTERS), "state": "running", "seq": seq}
    task.steps = [*task.steps, step][-MAX_STEPS:]
    return True


def end_step(task: Task, tool: str, failed: bool, seq: int | None) -> bool:
    """Mark a step as ended.

    Hermes names only the tool, so of several calls to it at once, the oldest is taken to have ended.
    """
    step = next((each for each in task.steps if each["state"] == "running" and each["tool"] == clip(tool, 100)), None)
    if step is None or _was_heard(task, seq):
        return False
    step |= {"state": "failed" if failed else "done", "seq": seq}
    return True


def save_steps(task: Task) -> None:
    Task.objects.filter(pk=task.pk).update(steps=task.steps)


def _was_heard(task: Task, seq: int | None) -> bool:
    if seq is None:
        return False
    return any(step["seq"] >= seq for step in task.steps if step["seq"] is not None)
