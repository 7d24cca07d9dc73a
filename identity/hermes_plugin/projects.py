"""Starting a turn's tools in its project.

Hermes's API has no field for a folder, so the bridge leaves a note for the session. Removing it says that it worked.
"""

import hashlib
import os
import re
from functools import partial
from importlib import import_module
from typing import Any

from . import log, shared

_PATCH_HEADER = re.compile(r"^(\*\*\*\s*(Update|Add|Delete|Move)\s+File:[ \t]*)(.+)$", re.MULTILINE)

_entered: set[str] = set()


def note_prefix(session_id: str) -> str:
    """Give what the name of a session's note begins with. The task's id follows."""
    return hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32] + "."


def install(ctx: Any) -> None:
    ctx.register_hook("pre_llm_call", _enter_project)
    ctx.register_middleware("tool_request", _anchor_paths)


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
                _entered.add(folder)
                note.unlink()


def _anchor_paths(tool_name: str, args: dict[str, Any], task_id: str = "", **_: Any) -> dict[str, Any] | None:
    """Make the paths of a search or a patch absolute, for a turn that is in a project.

    Hermes resolves these in the one shell that all its sessions share, which may be in another project by now.
    """
    if tool_name not in ("search_files", "patch") or os.environ.get("TERMINAL_ENV", "local") != "local":
        return None
    with log.never_failing("keeping a tool in its project"):
        folder = import_module("tools.terminal_tool").get_session_cwd(task_id)
        if folder in _entered and tool_name == "search_files":
            return {"args": args | {"path": _inside(folder, str(args.get("path") or "."))}}
        if folder in _entered and isinstance(args.get("patch"), str):
            return {"args": args | {"patch": _PATCH_HEADER.sub(partial(_anchored_header, folder), args["patch"])}}
    return None


def _anchored_header(folder: str, header: re.Match[str]) -> str:
    paths = header[3].split("->", 1) if header[2] == "Move" else [header[3]]
    return header[1] + " -> ".join(_inside(folder, path.strip()) for path in paths)


def _inside(folder: str, path: str) -> str:
    return folder if path == "." else os.path.join(folder, os.path.expanduser(path))
