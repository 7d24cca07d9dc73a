"""Starting a turn's tools in its project.

Hermes's API has no field for a folder, so the bridge leaves a note for the session. Removing it says that it worked.
"""

import hashlib
import os
from importlib import import_module
from typing import Any

from . import log, shared


def note_prefix(session_id: str) -> str:
    """Give what the name of a session's note begins with. The task's id follows."""
    return hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32] + "."


def install(ctx: Any) -> None:
    ctx.register_hook("pre_llm_call", _enter_project)


def _enter_project(task_id: str = "", platform: str = "", **_: Any) -> None:
    # Hermes's `task_id` is the session that the run named, and it keys the working folder.
    if platform != "api_server":
        return
    with log.never_failing("starting a task in its project"):
        notes = shared.path(shared.PROJECTS).glob(note_prefix(task_id) + "*")
        if note := max(notes, key=lambda each: each.stat().st_mtime_ns, default=None):
            folder = note.read_text(encoding="utf-8")
            # A Hermes in a container may not see the folder, and then no command could start.
            if os.path.isdir(folder):
                import_module("tools.terminal_tool").register_task_env_overrides(task_id, {"cwd": folder})
                note.unlink()
