"""The tools that show and undo changes."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate.arguments import Arguments, Listed, Text
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Group
from tools.access import switches
from tools.access.paths import PathAccess
from tools.changes import approval, checkpoints, diff_text, diffs, standing, summary, timeline
from tools.fs import paths
from tools.models import Change
from tools.undo import undo, undo_plan

MAX_LISTED = 30
MAX_LISTED_FILES = 5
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
    offset: int = Field(0, ge=0, description="The next_offset of a long diff.")


@tool("Show changes", Group.WORKBENCH, Effect.READS, pool=pools.slow)
def changes(caller: Caller, arguments: ChangesArguments) -> dict[str, Any] | str:
    """List what your patches and commands changed. With change_id, give its diff; with since, the net diff from it
    on. task_id and path narrow these."""
    checkpoints.close_overdue_now()
    if arguments.change_id:
        return _diff(caller, arguments)
    own = timeline.visible_to(caller, task_id=arguments.task_id)
    if not arguments.task_id:
        own = timeline.without_parts(own)
    if arguments.path:
        found = timeline.touching(own, _absolute(caller, arguments.path), os.path.expanduser(arguments.path))
    else:
        found = list(own[: MAX_LISTED + 1])
    if not found:
        return {"changes": []}
    project = found[0].main_project
    reply = {"project": project, "changes": [_listed(change, project) for change in found[:MAX_LISTED]]}
    if found[MAX_LISTED:]:
        reply["note"] = f"These are the newest {MAX_LISTED}."
    return reply


def _listed(change: Change, usual_project: str) -> dict[str, Any]:
    listed, project = summary.listed(change, MAX_LISTED_FILES), change.main_project
    listed |= {"project": project, "files": _from(project, listed["files"])}
    del listed["client"]
    if project == usual_project:
        del listed["project"]
    return listed


def _diff(caller: Caller, arguments: ChangesArguments) -> str:
    if arguments.since:
        first = timeline.find(arguments.change_id, caller)
        shares = standing.since(first, caller, task_id=arguments.task_id)
        shown, steps = [share.change for share in shares], [step for share in shares for step in share.steps]
        ids = summary.names([str(change.pk) for change in reversed(shown)], most=50) or "that are all undone"
        lines = [f"The net diff of changes {ids}", clip(summary.notes_of(shown), 3000)]
    else:
        first = timeline.find(arguments.change_id, caller, task_id=arguments.task_id)
        shown = timeline.with_parts(first)
        steps = [step for change in shown for step in timeline.steps_of(change)]
        lines = [f"{first} ({first.state}), {diffs.quoted(first.origin)}", clip(first.note, 1000), first.flag]
    if not all(change.witnessed for change in shown):
        lines.append("It is unwitnessed, so some files may be the owner's work.")
    project = first.main_project
    if arguments.path:
        [path] = _meant(caller, [arguments.path], project, (step.path for step in steps))
        steps = diffs.steps_within(steps, path)
    text = diff_text.page(caller, shown, steps, project, arguments.offset)
    if arguments.offset:
        return text
    return "\n".join(filter(None, [*lines, f"Project: {diffs.quoted(project)}", text]))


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
        paths=_paths_to_undo(caller, arguments),
        skip_conflicts=arguments.skip_conflicts,
    )
    done = undo.preview(request, caller) if arguments.dry_run else undo.undo(request, caller, approved=approved)
    files, most = done.files, summary.MAX_FILES
    if done.is_of_one_patch:
        most = MAX_UNDONE_FILES
    project = done.first.main_project
    conflicts = [summary.relative(path, project) for path in done.conflicting_paths]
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
    reply: dict[str, Any] = {"change_id": str(done.first.pk), "project": project}
    reply["files"] = _from(project, files[:most])
    if arguments.since:
        reply["change_ids"] = [str(change.pk) for change in reversed(done.changes)][: summary.MAX_IDS]
    return reply | {name: value for name, value in rare.items() if value}


def _from(project: str, files: list[dict[str, str]]) -> list[dict[str, str]]:
    return [file | {"path": summary.relative(file["path"], project)} for file in files]


def _paths_to_undo(caller: Caller, arguments: UndoPatchArguments) -> list[str]:
    if all(map(os.path.isabs, arguments.paths)):
        return [_absolute(caller, path) for path in arguments.paths]
    if arguments.change_id.strip():
        first = timeline.find(arguments.change_id, caller)
    else:
        first = timeline.newest(caller, task_id=arguments.task_id)
    covered = timeline.with_parts(first)
    if arguments.since:
        covered += timeline.visible_to(caller).filter(pk__gt=first.pk)
    elif arguments.task_id:
        covered += timeline.visible_to(caller, task_id=arguments.task_id)
    held = (unit for change in covered for unit in standing.units_of(change))
    return _meant(caller, arguments.paths, first.main_project, held)


def _meant(caller: Caller, given: Sequence[str], project: str, held: Iterable[str]) -> list[str]:
    """Read each path from the project, as replies give it. One that is not `held` there is read as by other tools."""
    known = {each for path in held for each in (encodable(path), *paths.folders_above(path))}
    meant = []
    for path in given:
        usual, in_project = _absolute(caller, path), os.path.normpath(os.path.join(project, path))
        meant.append(in_project if in_project in known else usual)
    return meant


def _absolute(caller: Caller, path: str) -> str:
    paths.require_usable(path)
    return PathAccess(caller).spell_out(path)
