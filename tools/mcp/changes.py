"""The tools that show and undo changes."""

from typing import Any

from pydantic import Field

from hermesbridge.auth.clients import Caller
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group
from tools.access import switches
from tools.changes import journal, undo


class UndoPatchArguments(Arguments):
    change_id: Text = Field("", max_length=100, description="By default your newest.")

    def subject(self) -> str:
        return self.change_id


@tool("Undo a patch", Group.WORKBENCH, Effect.DESTROYS, check=switches.may_patch, pool=journal.pool)
def undo_patch(caller: Caller, arguments: UndoPatchArguments) -> dict[str, Any]:
    """Undo one of your patches. Refused if its files have changed since."""
    done = undo.undo(arguments.change_id, caller)
    return {"change_id": str(done.first.pk), "files": done.files}
