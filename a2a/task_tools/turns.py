"""What each task that Hermes works on has going in this server, and which of its calls were reported.

Use it on the event loop.
"""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from a2a.ledger import approvals
from a2a.models import Task
from a2a.task_tools import terms
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from hermesbridge.storage import failures
from tools.commands import sessions
from tools.commands.process import Output


@dataclass
class HermesCommand:
    """A command of Hermes's, with the output that the gate has handed over."""

    line: str
    session_id: int | None = None
    """This is None once its end has been collected."""
    is_waiting: bool = False
    ending: dict[str, object] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    output: Output = field(default_factory=Output)


@dataclass
class LiveTurn:
    since: float = field(default_factory=time.time)
    """This server has heard each report from then on."""
    reported: Counter[str] = field(default_factory=Counter)
    """The calls that the plugin has reported, less those that the run's events have shown."""
    has_called: bool = False
    """The plugin has called, or may have called an earlier server."""
    commands: dict[str, HermesCommand] = field(default_factory=dict)
    questions: int = 0
    ended: threading.Event = field(default_factory=threading.Event)
    is_summed_up: bool = False


under_way: dict[str, LiveTurn] = {}


def of(task_id: str) -> LiveTurn:
    return under_way.setdefault(task_id, LiveTurn())


async def end(task: Task) -> LiveTurn:
    """Let the task start nothing more, withdraw what it has asked, and wait until its commands have ended."""
    turn = of(task.public_id)
    turn.ended.set()
    if turn.has_called:
        await sessions.end_those_of(task.public_id)
        await failures.persist(approvals.withdraw_all, task)
    return turn


def note_inherited() -> None:
    """Take up the tasks that the last server left with Hermes."""
    for task_id in Task.objects.with_hermes().values_list("public_id", flat=True):
        of(task_id).has_called = True


class Witness:
    """Holds a confined run's events against what the plugin has reported. A tool that only the events show ran free."""

    def __init__(self, task: Task) -> None:
        self._turn = of(task.public_id)
        self._started: Counter[str] = Counter()
        self.breach: BridgeError | None = None

    def hear(self, event: dict[str, Any]) -> bool:
        """Take a tool's event, and say whether it is the first to show a breach."""
        turn, tool, at = self._turn, str(event.get("tool")), event.get("timestamp")
        if event["event"] == "tool.started":
            # An earlier one was reported to the last server.
            is_earlier = isinstance(at, int | float) and at < turn.since
            if not is_earlier:
                self._started[tool] += 1
            return False
        if not self._started[tool]:
            return False
        self._started[tool] -= 1
        if turn.reported[tool]:
            turn.reported[tool] -= 1
            return False
        if self.breach:
            return False
        # Where the plugin is at work, a call can still fail before it gets there.
        if event.get("error") and turn.has_called:
            return False
        self.breach = BridgeError(
            "not_confined",
            f"Hermes used {clip(tool, 100)}, and the bridge's plugin did not report it, so the task was stopped. "
            "That call may have run with all of Hermes's rights: check what it did.",
            f"{terms.RECONNECT} If that does not help, update the bridge. A container needs the host's network.",
        )
        return True
