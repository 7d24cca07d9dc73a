"""A change in words: its entry in a list, its files, its project, and what is not covered."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from hermesbridge.lib.text import clip, encodable
from tools.changes import states
from tools.changes.states import PathState, Step
from tools.fs.disk import FOLDER
from tools.fs.paths import deepest_holder
from tools.git.repository import dot_git_of
from tools.models import Change

MAX_FILES = 50
MAX_LISTED_FILES = 10
MAX_NAMES = 10
MAX_IDS = 500


def listed(change: Change, most_files: int = MAX_LISTED_FILES) -> dict[str, Any]:
    files = [{"path": file["path"], "action": file["action"]} for file in change.files[:most_files]]
    rare = {
        "label": change.label,
        "task_id": change.task_id,
        "more_files": len(change.files) - len(files) + change.more_files,
        "unwitnessed": not change.witnessed,
        "overlapped": change.overlapped and not change.witnessed,
        "note": " ".join(filter(None, (clip(change.note, 1000), change.flag))),
    }
    return {
        "change_id": str(change.pk),
        "at": change.at.isoformat(timespec="seconds"),
        "client": change.client_name,
        "cause": change.cause,
        "project": change.project,
        "state": change.state,
        "files": files,
    } | {name: value for name, value in rare.items() if value}


def files(steps: Iterable[Step]) -> list[dict[str, str]]:
    """List what these steps do. A `.git` is one entry, and a folder has one only if nothing in it has."""
    net = states.stretches(steps)
    actions = {path: _action(chain[0].before, chain[-1].after) for path, chain in states.by_path(net).items()}
    parents = {os.path.dirname(step.path) for step in net}
    listed: dict[str, str] = {}
    for step in net:
        repository = dot_git_of(step.path)
        if repository:
            listed[repository] = actions.get(repository, "update")
        elif step.path not in parents or actions[step.path] == "update":
            listed[step.path] = actions[step.path]
    ordered = sorted(listed, key=lambda path: dot_git_of(path) is not None)
    return [{"path": encodable(path), "action": listed[path]} for path in ordered]


def relative(path: str, project: str) -> str:
    """Give a path from its project, or whole if it lies elsewhere."""
    return path.removeprefix(project + os.sep) if project else path


def by_folder(files: Iterable[dict[str, str]], project: str) -> list[dict[str, Any]]:
    """List files from their project in a few entries. The fullest folders get one each, with a `count` of files."""
    actions = {relative(file["path"], project): file["action"] for file in files}
    entries = _children("", list(actions))
    if len(entries) > MAX_LISTED_FILES:
        ordered = sorted(entries, key=lambda name: -len(entries[name]))
        rest = [path for name in ordered[MAX_LISTED_FILES - 1 :] for path in entries[name]]
        entries = {name: entries[name] for name in ordered[: MAX_LISTED_FILES - 1]} | {"…": rest}
    waiting = [name for name in entries if name.endswith(os.sep)]
    while waiting:
        folder = min(waiting, key=lambda name: len(entries[name]))
        waiting.remove(folder)
        children = _children(folder, entries[folder])
        if len(entries) - 1 + len(children) <= MAX_LISTED_FILES:
            del entries[folder]
            entries |= children
            waiting += [name for name in children if name.endswith(os.sep)]
    order = {path: number for number, path in enumerate(actions)}
    listed = []
    for name, paths in sorted(entries.items(), key=lambda entry: (entry[0] == "…", order[entry[1][0]])):
        kinds = {actions[path] for path in paths}
        entry: dict[str, Any] = {"path": name, "action": kinds.pop() if len(kinds) == 1 else "update"}
        listed.append(entry if paths == [name] else entry | {"count": len(paths)})
    return listed


def _children(folder: str, paths: list[str]) -> dict[str, list[str]]:
    """Group paths by the entry of a folder that holds each. A folder's name ends with a separator."""
    children: dict[str, list[str]] = {}
    for path in paths:
        name, separator, _ = path[len(folder) :].partition(os.sep)
        children.setdefault(folder + name + separator, []).append(path)
    return children


def project_and_summary(paths: Sequence[str], roots: Sequence[str]) -> tuple[str, str]:
    """Name the repositories or roots that hold these paths, and the paths as seen from there."""
    projects = {path: _project(path, roots) for path in paths[:200]}
    names = (path[len(project) :].lstrip(os.sep) for path, project in projects.items())
    return clip(", ".join(dict.fromkeys(projects.values())), 1000), clip(", ".join(names), 300)


def names(paths: Sequence[str], roots: Sequence[str] = (), most: int = MAX_NAMES) -> str:
    """Join some paths for a sentence. Where there is one root, they are given from there."""
    start = 0
    if len(roots) == 1:
        start = len(roots[0].rstrip(os.sep)) + 1
    joined = ", ".join(clip(path[start:] or path, 200) for path in paths[:most])
    if len(paths) > most:
        joined += f" and {len(paths) - most:,} more"
    return joined


def not_covered(steps: Iterable[Step], roots: Sequence[str], most: int) -> str:
    """Name what changed and cannot be undone, with the reasons."""
    by_reason: dict[str, dict[str, None]] = {}
    for step in steps:
        by_reason.setdefault(step.obstacle, {})[step.path] = None
    groups = [f"{names(list(paths), roots, most)} ({reason})" for reason, paths in sorted(by_reason.items())]
    return f"These changed but are not covered, so they cannot be undone: {'; '.join(groups)}." if groups else ""


def notes_of(changes: Iterable[Change]) -> str:
    """Join what some changes say is not covered, saying the same thing only once."""
    return " ".join({each.note: f"{each}: {clip(each.note, 500)}" for each in changes if each.note}.values())


def is_folder(state: PathState | None) -> bool:
    return state is not None and state.digest == FOLDER


def _action(before: PathState | None, after: PathState | None) -> str:
    if after is None:
        return "delete"
    if before is None:
        return "add"
    return "update"


def _project(path: str, roots: Sequence[str]) -> str:
    folder = os.path.dirname(dot_git_of(path) or path)
    root = deepest_holder(folder, roots, folder)
    while folder != root and not os.path.lexists(os.path.join(folder, ".git")):
        folder = os.path.dirname(folder)
    return folder
