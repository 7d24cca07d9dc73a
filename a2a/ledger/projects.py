"""Telling Hermes which project a task is in: always in words, and through the plugin where there is one."""

from contextlib import suppress
from pathlib import Path

from a2a.models import Task
from hermesbridge import hermes
from hermesbridge.lib.files import write_atomically
from identity import installation, snapshot
from identity.hermes_plugin import projects, shared


def in_words(task: Task) -> str:
    """Tell Hermes its project in words.

    Hermes's own system prompt names its usual folder, so this is said even where the plugin has changed that.
    """
    if not task.project_path:
        return ""
    return f"Project path: {task.project_path}\nWork in that folder, whichever other one is named as the current."


def leave_note(task: Task, session_id: str) -> bool:
    """Leave the plugin a note of the task's project. False means that no plugin will find one."""
    profile_home = hermes.home_of(task.conversation.profile)
    with suppress(OSError):
        if profile_home and (installation.folder(profile_home) / "projects.py").is_file():
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            note = _folder() / (projects.note_prefix(session_id) + task.public_id)
            write_atomically(note, task.project_path.encode())
            return True
    return False


def withdraw_note(task: Task) -> bool:
    """Remove the task's note, and say whether it was still there, which means that the plugin did not act on it."""
    notes = list(_folder().glob(f"*.{task.public_id}"))
    for note in notes:
        with suppress(OSError):
            note.unlink()
    return bool(notes)


def _folder() -> Path:
    return snapshot.path(shared.PROJECTS)
