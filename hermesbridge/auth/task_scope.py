"""What sets a call that Hermes makes for a task apart from a call by the task's client."""

import threading
from dataclasses import dataclass, field

from hermesbridge.models import Group


@dataclass(frozen=True)
class TaskScope:
    id: str
    title: str
    project: str
    group: Group
    """The client must still have this group, by which it began the task. It need not have the workbench."""
    attachments: str = ""
    """The real path of the folder with the task's attachments, which the task may read."""
    is_stranger: bool = False
    """Then the task has only the roots that are listed for its client, and cannot make the owner be asked."""
    ended: threading.Event = field(default_factory=threading.Event, compare=False)
