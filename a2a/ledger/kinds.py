"""How each kind of task is treated. An app adds a record for each of its kinds to `hooks.task_kinds`."""

from collections.abc import Callable
from dataclasses import dataclass

from a2a.models import Kind, Task
from hermesbridge import hooks
from hermesbridge.models import Group

TASK_SLOTS = "max_concurrent_tasks"
DISPATCH_SLOTS = "max_concurrent_dispatches"


@dataclass(frozen=True)
class KindRules:
    kind: Kind
    objection: Callable[[Task], str]
    """Says why the owner no longer allows such a task, or nothing. It may block, and gets the conversation loaded."""
    group: Group | None = None
    """A client needs this group to begin such a task. With none, no client is behind it."""
    slots: tuple[str, ...] = (TASK_SLOTS,)
    """The settings whose limits such a task counts towards while it runs."""
    may_ask: bool = False
    """Its sender can answer a question."""
    has_turn_budget: bool = False
    """`max_turns` limits its conversation."""
    owns_conversation: bool = False
    """No other kind may join its conversation, and closing that does not end it."""


def of(kind: str) -> KindRules:
    return next(rules for rules in hooks.task_kinds if rules.kind == kind)
