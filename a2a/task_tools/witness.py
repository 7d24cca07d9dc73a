"""Holding a confined run's events against what the plugin has reported. A tool that only the events show ran free."""

from collections import Counter
from typing import Any

from a2a.models import Task
from a2a.task_tools import terms, turns
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip


class Witness:
    def __init__(self, task: Task) -> None:
        self._turn = turns.of(task.public_id)
        self._started: Counter[str] = Counter()
        self.breach: BridgeError | None = None

    def hear(self, event: dict[str, Any]) -> bool:
        """Take a tool's event, and say whether it is the first to show a breach."""
        turn, tool, at = self._turn, str(event.get("tool")), event.get("timestamp")
        if event["event"] == "tool.started":
            # An earlier one was reported to the last server.
            self._started[tool] += not isinstance(at, int | float) or at >= turn.since
            return False
        if not self._started[tool]:
            return False
        self._started[tool] -= 1
        if turn.reported[tool]:
            turn.reported[tool] -= 1
            return False
        # Where the plugin is at work, a call can still fail before it gets there.
        if self.breach or (event.get("error") and turn.has_called):
            return False
        self.breach = BridgeError(
            "not_confined",
            f"Hermes used {clip(tool, 100)}, and the bridge's plugin did not report it, so the task was stopped. "
            "That call may have run with all of Hermes's rights: check what it did.",
            f"{terms.RECONNECT} If that does not help, update the bridge. A container needs the host's network.",
        )
        return True
