"""One call of a tool by Hermes, with the rights of its task's client."""

import os
import time
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from a2a import grants
from a2a.ledger import attachments, kinds
from a2a.models import Task
from a2a.task_tools.turns import LiveTurn
from hermesbridge.auth.clients import Caller, TaskScope
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access, calls
from hermesbridge.lib.text import clip
from hermesbridge.models import Group

MAX_SECONDS = 360
"""A call begins no further wait after this. Hermes gives up on a tool at 420 s, and one wait takes up to 30."""


class HermesArguments(BaseModel):
    """Hermes's versions differ in their arguments, so unknown ones are let through. A null counts as absent."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, raw: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in raw.items() if value is not None}


A = TypeVar("A", bound=HermesArguments)


@dataclass
class ToolCall:
    task: Task
    turn: LiveTurn
    caller: Caller
    name: str
    arguments: dict[str, Any]
    began: float = field(default_factory=time.monotonic)

    @property
    def seconds_left(self) -> float:
        return self.began + MAX_SECONDS - time.monotonic()

    def parsed(self, kind: type[A]) -> A:
        try:
            return kind.model_validate(self.arguments)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise BridgeError("invalid_arguments", f"{clip(problems, 1000)}.", "Correct this and call again.") from None

    async def gate(self, tool: str, /, **arguments: object) -> Any:
        """Call one of the workbench's tools."""
        return await calls.call(self.caller, tool, arguments)


def caller_for(task: Task, turn: LiveTurn) -> Caller:
    """Give the task's client as it is now, with the workbench as its only group. Raise if it may not go on."""
    group = kinds.of(task.kind).group
    if group is None:
        client = Caller(0, task.holder, frozenset(), read_only=True, remote=False, soft_errors=False)
    else:
        client = access.client_now(task.conversation.client_id, group)
    scope = TaskScope(
        task.public_id,
        task.title,
        task.project_path,
        group or Group.DELEGATE,
        attachments=os.path.realpath(attachments.folder_of(task)) if task.attachments else "",
        is_stranger=Group.WORKBENCH not in client.groups,
        ended=turn.ended,
    )
    has_files = group is not None and grants.has_files(task, client)
    groups = frozenset([Group.WORKBENCH] if has_files else [])
    return replace(client, groups=groups, grant_id=task.oauth_grant_id, task=scope)
