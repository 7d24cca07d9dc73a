"""This module puts a change into the form that the `changes` tool and command give."""

from typing import Any

from hermesbridge.auth.clients import Caller
from hermesbridge.lib.text import clip
from tools.changes import describing, diffs, recording, timeline
from tools.models import Change

MAX_LISTED_FILES = 10


def listed(change: Change, most_files: int = MAX_LISTED_FILES) -> dict[str, Any]:
    files = [{"path": file["path"], "action": file["action"]} for file in change.files[:most_files]]
    rare = {
        "label": change.label,
        "task_id": change.task_id,
        "more_files": len(change.files) - len(files) + change.more_files,
        "overlapped": change.overlapped,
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


def shown(change_id: str, caller: Caller | None, *, since: bool, limit: int) -> dict[str, Any]:
    """Give one change with its diff, or with `since` the net files and diff of it and the later ones."""
    first = timeline.find(change_id, caller)
    if not since:
        return listed(first, describing.MAX_FILES) | {
            "diff": diffs.of_changes(timeline.with_parts(first), caller, limit)
        }
    changes = timeline.since(first, caller)
    files = describing.files(step for change in changes for step in recording.steps_of(change))
    rare = {"more_files": len(files[describing.MAX_FILES :]), "note": clip(describing.notes_of(changes), 3000)}
    return {
        "change_id": str(first.pk),
        "change_ids": [str(change.pk) for change in reversed(changes)][: describing.MAX_IDS],
        "files": files[: describing.MAX_FILES],
        "diff": diffs.of_changes(changes, caller, limit),
    } | {name: value for name, value in rare.items() if value}
