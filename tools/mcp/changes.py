"""The tools that show and undo changes."""

from functools import partial
from typing import Any

from pydantic import Field

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group
from tools.access import switches
from tools.changes import approval, diffs, summary, timeline, undo

MAX_LISTED = 30
MAX_DIFF_CHARACTERS = 50_000
MAX_UNDONE_FILES = 1000
"""As many as one patch can touch, so that the undo of one lists them all."""


class ChangesArguments(Arguments):
    change_id: Text = Field("", max_length=100)
    since: bool = False

    def subject(self) -> str:
        return f"since {self.change_id}".strip() if self.since else self.change_id


@tool("Show changes", Group.WORKBENCH, Effect.READS, pool=pools.slow)
def changes(caller: Caller, arguments: ChangesArguments) -> dict[str, Any]:
    """List what your patches and commands changed. With change_id, give its diff; with since, the net diff from it
    on."""
    if arguments.change_id:
        return diffs.change_with_diff(arguments.change_id, caller, since=arguments.since, limit=MAX_DIFF_CHARACTERS)
    found = list(timeline.without_parts(timeline.visible_to(caller))[: MAX_LISTED + 1])
    more = {"note": f"These are the newest {MAX_LISTED}."} if found[MAX_LISTED:] else {}
    return {"changes": [summary.listed(change) for change in found[:MAX_LISTED]]} | more


class UndoPatchArguments(ChangesArguments):
    change_id: Text = Field("", max_length=100, description="By default your newest patch.")


@tool("Undo a change", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch)
async def undo_patch(caller: Caller, arguments: UndoPatchArguments) -> dict[str, Any] | PromptQuestion:
    """Undo what a patch, command or undo of yours changed. With since, all your later changes too. Refused if its
    files have changed otherwise."""
    return await approval.make(caller, arguments, partial(_undo, caller, arguments))


def _undo(caller: Caller, arguments: UndoPatchArguments, *, approved: str) -> dict[str, Any]:
    done = undo.undo(arguments.change_id, caller, since=arguments.since, approved=approved)
    files, most = done.files, MAX_UNDONE_FILES if done.is_of_one_patch else summary.MAX_FILES
    reply: dict[str, Any] = {"change_id": str(done.first.pk), "files": files[:most], "undo_id": str(done.record_id)}
    rare = {"more_files": len(files[most:]), "note": done.note}
    if arguments.since:
        reply["change_ids"] = [str(change.pk) for change in reversed(done.changes)][: summary.MAX_IDS]
    return reply | {name: value for name, value in rare.items() if value}
