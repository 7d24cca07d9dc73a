"""A session lasts from a command's start until its last output has been collected."""

import asyncio
import time
from dataclasses import dataclass, field

from tools.changes import checkpoints
from tools.commands.child import Child
from tools.commands.confined import Confined
from tools.commands.permits import Permit


@dataclass
class Held:
    """This is what a command holds from before its start until after its end."""

    permit: Permit
    pk: int = 0
    temporary: str = ""
    checkpoint: str = ""
    confined: Confined | None = None


@dataclass
class Session:
    held: Held
    child: Child
    started: float = field(default_factory=time.monotonic)
    ended_by: str = ""
    explanation: str = ""
    """This says why the sandbox ended it, if it did."""
    changes: checkpoints.Finished = field(default_factory=checkpoints.Finished)
    told: set[str] = field(default_factory=set)
    """Its client has had these notes."""
    git_configurings: int = 0
    """This many commands that may configure git have ended while it ran."""
    git_configurings_seen: int = 0
    """That number, when its repositories were last checked."""
    done: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def id(self) -> int:
        return self.held.pk

    @property
    def permit(self) -> Permit:
        return self.held.permit

    def end(self, why: str, explanation: str = "") -> None:
        if not (self.ended_by or self.child.overrun) and self.child.exit_code is None:
            self.ended_by, self.explanation = why, explanation
            self.child.end()
