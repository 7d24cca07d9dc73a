"""Telling Hermes which project a task is in."""

from a2a.models import Task


def in_words(task: Task) -> str:
    """Tell Hermes its project in words.

    Hermes's own system prompt names its usual folder, so this is said even where the plugin has changed that.
    """
    if not task.project_path:
        return ""
    return f"Project path: {task.project_path}\nWork in that folder, whichever other one is named as the current."
