"""The bounded list of the tools that Hermes has used in a task."""

from a2a.models import Task
from hermesbridge.lib import redaction
from hermesbridge.lib.text import clip

MAX_STEPS = 50
PREVIEW_CHARACTERS = 200


def started(task: Task, tool: str, preview: str, seq: int | None) -> bool:
    """Add a step to the task in hand, unless `seq` shows that the event is one heard before a restart."""
    if _was_heard(task, seq):
        return False
    preview = redaction.command_line(preview[: 10 * PREVIEW_CHARACTERS])
    step = {"tool": clip(tool, 100), "preview": clip(preview, PREVIEW_CHARACTERS), "state": "running", "seq": seq}
    task.steps = [*task.steps, step][-MAX_STEPS:]
    return True


def ended(task: Task, tool: str, failed: bool, seq: int | None) -> bool:
    """Mark a step as ended.

    Hermes names only the tool, so of several calls to it at once, the oldest is taken to have ended.
    """
    step = next((each for each in task.steps if each["state"] == "running" and each["tool"] == clip(tool, 100)), None)
    if step is None or _was_heard(task, seq):
        return False
    step |= {"state": "failed" if failed else "done", "seq": seq}
    return True


def save(task: Task) -> None:
    Task.objects.filter(pk=task.pk).update(steps=task.steps)


def _was_heard(task: Task, seq: int | None) -> bool:
    return seq is not None and any(step["seq"] is not None and step["seq"] >= seq for step in task.steps)
