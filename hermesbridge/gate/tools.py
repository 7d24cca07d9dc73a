"""Declaring a tool. Its app then adds it to `hooks.tools`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, get_type_hints

from hermesbridge import hooks
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate.arguments import Arguments
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.models import Group


@dataclass(frozen=True)
class Picture:
    data: bytes
    mime_type: str


Result = str | dict[str, Any] | Picture | PromptQuestion
SwitchCheck = Callable[[Caller], None]
"""Raises a BridgeError that says which switch is off. It reads only cached values, since it runs on the event loop."""


class Effect(Enum):
    READS = auto()
    """Changes nothing. It ends with its request, and is audited in a batch."""
    ADDS = auto()
    """Changes something, destroying nothing. It outlives its request, and is audited before it answers."""
    DESTROYS = auto()
    """It changes things, and may overwrite or delete."""


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    group: Group
    effect: Effect
    open_world: bool
    check: SwitchCheck | None
    meta: Mapping[str, Any] | None
    arguments: type[Arguments]
    function: Callable[..., Any]
    pool: pools.Pool
    describe: Callable[[], str] | None

    @property
    def listing(self) -> dict[str, Any]:
        """The entry in MCP's `tools/list`, as the settings have it now."""
        return self._listing | {"description": self.describe()} if self.describe else self._listing

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        return self.arguments.input_schema()

    @cached_property
    def _listing(self) -> dict[str, Any]:
        entry = {
            "name": self.name,
            "title": self.title,
            "description": self.description,
            "inputSchema": self.input_schema,
            "annotations": {
                "readOnlyHint": self.effect is Effect.READS,
                "destructiveHint": self.effect is Effect.DESTROYS,
                "openWorldHint": self.open_world,
            },
        }
        return entry | {"_meta": dict(self.meta)} if self.meta else entry

    @cached_property
    def waits(self) -> bool:
        """It is a coroutine, and so may stay open for long."""
        return inspect.iscoroutinefunction(self.function)

    async def subject_of(self, arguments: Arguments) -> str:
        return await pools.slow(arguments.subject) if arguments.slow_subject else arguments.subject()

    async def run(self, caller: Caller, arguments: Arguments) -> Result:
        result: Result
        if self.waits:
            result = await self.function(caller, arguments)
        else:
            result = await self.pool(self.function, caller, arguments)
        return {"ok": True} | result if isinstance(result, dict) else result


def tool(
    title: str,
    group: Group,
    effect: Effect,
    *,
    open_world: bool = False,
    check: SwitchCheck | None = None,
    meta: Mapping[str, Any] | None = None,
    pool: pools.Pool = pools.quick,
    describe: Callable[[], str] | None = None,
) -> Callable[[Callable[..., Any]], Tool]:
    """Make a tool of `function(caller, arguments)`, under its own name and with its docstring as the description.

    A blocking function runs in `pool`. A dict that it returns gains `"ok": true` unless it says otherwise.
    `describe` gives a description that depends on the settings. It runs on the event loop, so it must not block.
    """

    def declare(function: Callable[..., Any]) -> Tool:
        description = " ".join((function.__doc__ or "").split())
        arguments = get_type_hints(function)["arguments"]
        name = function.__name__
        return Tool(
            name, title, description, group, effect, open_world, check, meta, arguments, function, pool, describe
        )

    return declare


def find(name: str) -> Tool | None:
    return next((each for each in hooks.tools if each.name == name), None)
