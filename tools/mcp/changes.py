"""The tools that show and undo changes."""

from functools import partial
from typing import Annotated, Any

from pydantic import Field

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate.arguments import Arguments, Listed, Text
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group
from tools.access import switches
from tools.access.paths import PathAccess
from tools.changes import approval, checkpoints, diffs, summary, timeline
from tools.fs import paths
from tools.undo import undo, undo_plan

MAX_LISTED = 30
MAX_DIFF_CHARACTERS = 50_000
MAX_UNDONE_FILES = 1000
"""As many as one patch can touch, so that the undo of one lists them all."""


class ChangeChoice(Arguments):
    change_id: Text = Field("", max_length=100)
    since: bool = False
    task_id: Text = Field("", max_length=100)

    def subject(self) -> str:
        return f"since {self.change_id}".strip() if self.since else self.change_id or self.task_id


class ChangesArguments(ChangeChoice):
    path: Text = Field("", max_length=paths.MAX_PATH_LENGTH)


@tool("Show changes", Group.WORKBENCH, Effect.READS, pool=pools.slow)
def changes(caller: Caller, arguments: ChangesArguments) -> dict[str, Any]:
    """List what your patches and commands changed. With change_id, give its diff; with since, the net diff from it
    on. task_id and path narrow these."""
    checkpoints.close_overdue_now()
    task_id, path = arguments.task_id, arguments.path and _absolute(caller, arguments.path)
    if arguments.change_id:
        return diffs.change_with_diff(
            arguments.change_id, caller, since=arguments.since, limit=MAX_DIFF_CHARACTERS, task_id=task_id, path=path
        )
    own = timeline.visible_to(caller, task_id=task_id)
    if not task_id:
        own = timeline.without_parts(own)
    found = timeline.touching(own, path) if path else list(own[: MAX_LISTED + 1])
    more = {"note": f"These are the newest {MAX_LISTED}."} if found[MAX_LISTED:] else {}
    return {"changes": [summary.listed(change) for change in found[:MAX_LISTED]]} | more


class UndoPatchArguments(ChangeChoice):
    change_id: Text = Field("", max_length=100, description="By default your newest change.")
    paths: Annotated[list[str], Listed] = Field([], max_length=undo_plan.MAX_PATHS)
    skip_conflicts: bool = False
    dry_run: bool = False


@tool("Undo a change", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch)
async def undo_patch(caller: Caller, arguments: UndoPatchArguments) -> dict[str, Any] | PromptQuestion:
    """Undo your patch, command, task or undo, or some paths. With since, all your later changes too. Later edits are
    kept; a conflict writes nothing."""
    return await approval.make(caller, arguments, partial(_undo, caller, arguments))


def _undo(caller: Caller, arguments: UndoPatchArguments, *, approved: str) -> dict[str, Any]:
    request = undo_plan.UndoRequest(
        arguments.change_id,
        since=arguments.since,
        task_id=arguments.task_id,
        paths=[_absolute(caller, path) for path in arguments.paths],
        skip_conflicts=arguments.skip_conflicts,
    )
    done = undo.preview(request, caller) if arguments.dry_run else undo.undo(request, caller, approved=approved)
    files, most = done.files, summary.MAX_FILES
    if done.is_of_one_patch:
        most = MAX_UNDONE_FILES
    conflicts = done.conflicting_paths
    rare = {
        "undo_id": done.record_id and str(done.record_id),
        "dry_run": arguments.dry_run,
        "more_files": len(files[most:]),
        "conflicts": conflicts[: summary.MAX_FILES],
        "more_conflicts": len(conflicts[summary.MAX_FILES :]),
        "needs_paths": bool(done.unwitnessed) and not arguments.paths,
        "stopped_at": done.stopped_at and str(done.stopped_at.pk),
        "note": done.note,
    }
    reply: dict[str, Any] = {"change_id": str(done.first.pk), "files": files[:most]}
    if arguments.since:
        reply["change_ids"] = [str(change.pk) for change in reversed(done.changes)][: summary.MAX_IDS]
    return reply | {name: value for name, value in rare.items() if value}


def _absolute(caller: Caller, path: str) -> str:
    paths.require_usable(path)
    return PathAccess(caller).spell_out(path)
