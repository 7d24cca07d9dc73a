"""What each task that Hermes is working on has going in this server. Use it on the event loop."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from a2a.approvals import waiting
from a2a.models import Task
from hermesbridge.storage import failures
from tools.commands import sessions
from tools.commands.process import Output


@dataclass
class Command:
    """A command of Hermes's, with the output that the gate has handed over."""

    line: str
    session_id: int | None = None
    """This is None once its end has been collected."""
    is_waiting: bool = False
    ending: dict[str, object] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    output: Output = field(default_factory=Output)


@dataclass
class Turn:
    since: float = field(default_factory=time.time)
    """This server has heard each report from then on."""
    reported: Counter[str] = field(default_factory=Counter)
    """The calls that the plugin has reported, less those that the run's events have shown."""
    has_called: bool = False
    """The plugin has called, or may have called an earlier server."""
    commands: dict[str, Command] = field(default_factory=dict)
    questions: int = 0
    ended: threading.Event = field(default_factory=threading.Event)
    is_summed_up: bool = False


under_way: dict[str, Turn] = {}


def of(task_id: str) -> Turn:
    return under_way.setdefault(task_id, Turn())


async def end(task: Task) -> Turn:
    """Let the task start nothing more, withdraw what it has asked, and wait until its commands have ended."""
    turn = of(task.public_id)
    turn.ended.set()
    if turn.has_called:
        await sessions.end_those_of(task.public_id)
        await failures.persist(waiting.withdraw_all, task)
    return turn


def note_inherited() -> None:
    """Take up the tasks that the last server left with Hermes."""
    for task_id in Task.objects.with_hermes().values_list("public_id", flat=True):
        of(task_id).has_called = True
