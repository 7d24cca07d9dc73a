"""What the owner's pages call a task. Its prompt is not kept, so it cannot serve."""

import os
import re

from a2a.models import Kind, Task
from hermesbridge.lib.text import clip
from hermesbridge.lib.visible import one_line

_KINDS = {
    Kind.QUICK: "Quick task",
    Kind.WORKER: "Worker's run",
    Kind.MOLECULE: "Molecule message",
    Kind.A2A: "A2A task",
}
_MADE_UP_KEY = re.compile(r"[0-9a-f]{12}|[0-9a-f]{8}-[0-9a-f]{4}")


def name_of(task: Task) -> str:
    """Give its title, or else its kind with its project or with a conversation key that someone chose."""
    if task.title:
        return one_line(task.title)
    kind, key = _KINDS.get(Kind(task.kind), task.kind.capitalize()), task.conversation.key
    if not _MADE_UP_KEY.search(key):
        return one_line(f"{kind}: {clip(key, 80)}")
    return one_line(f"{kind} in {os.path.basename(task.project_path)}" if task.project_path else kind)


def in_full(task: Task) -> str:
    return f"{clip(name_of(task), 70)} ({task.public_id})"
