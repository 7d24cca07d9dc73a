"""Starting an unconfined turn's own tools in its project, and ending what they leave running."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from . import log
from .terms import Terms

_PATCH_HEADER = re.compile(r"^(\*\*\*\s*(Update|Add|Delete|Move)\s+File:[ \t]*)(.+)$", re.MULTILINE)

_entered: set[str] = set()


def install(ctx: Any) -> None:
    ctx.register_middleware("tool_request", _anchor_paths)


def can_enter(terms: Terms) -> bool:
    """Say whether the turn's tools will start in its folder. Another machine or a container does not have that."""
    if terms.confined:
        return True
    return _terminal_is_here() and os.path.isdir(terms.folder)


@contextmanager
def entered(terms: Terms, task_id: str) -> Iterator[None]:
    """Hermes's `task_id` keys the working folder, which outranks `terminal.cwd` in its settings."""
    if can_enter(terms):
        import_module("tools.terminal_tool").register_task_env_overrides(task_id, {"cwd": terms.folder})
        _entered.add(terms.folder)
    try:
        yield
    finally:
        with log.never_failing("ending a task's background processes"):
            registry = import_module("tools.process_registry").process_registry
            run_key = import_module("tools.approval").get_current_session_key(default="")
            for process in registry.list_sessions(task_id=task_id, session_key=run_key):
                if process["status"] == "running":
                    registry.kill_process(process["session_id"])


def _terminal_is_here() -> bool:
    return os.environ.get("TERMINAL_ENV", "local") == "local"


def _anchor_paths(tool_name: str, args: dict[str, Any], task_id: str = "", **_: Any) -> dict[str, Any] | None:
    """Make the paths of a search or a patch absolute, for a turn that is in a project.

    Hermes resolves these in the one shell that all its sessions share, which may be in another project by now.
    """
    if tool_name not in ("search_files", "patch") or not _terminal_is_here():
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
