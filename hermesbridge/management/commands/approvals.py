import shutil
from typing import Any

from django.core.management import CommandParser

from hermesbridge.approvals import queue
from hermesbridge.lib import program, visible
from hermesbridge.management.base import BridgeCommand, local_time
from hermesbridge.models import Approval


class Command(BridgeCommand):
    help = "Show the commands and patches that wait for your approval."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print a JSON list")

    def writes(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        waiting = list(queue.waiting_for_terminal())
        if options["json"]:
            self.say_json([queue.as_json(approval) for approval in waiting])
        else:
            width = max(shutil.get_terminal_size().columns - 4, 20) if self.stdout.isatty() else None
            self.say(
                "\n\n".join(_describe(approval, width) for approval in waiting) or "Nothing waits for your approval."
            )


def _quoted(line: str, width: int | None) -> str:
    """Put a line of the command behind a bar, and its overflow behind a plus, so that none passes for our own words."""
    parts = [line[start : start + width] for start in range(0, len(line), width)] if width else [line]
    return "  | " + "\n  + ".join(parts)


def _describe(approval: Approval, width: int | None) -> str:
    lines = visible.revealed(f"{approval.command}\n{approval.diff}" if approval.diff else approval.command).split("\n")
    facts = [("Task", approval.task), ("Project", approval.project)]
    facts += [("Folder", approval.folder), ("Why", approval.reason)]
    facts += [("" if index else "Rights", right) for index, right in enumerate(approval.rights)]
    if len(lines) > 1:
        facts.insert(0, ("Length", f"{len(lines):,} lines"))
    facts.append(("Lapses", local_time(approval.approve_by or approval.lapses_at)))
    if approval.can_approve:
        facts.append(("Allow", f"{program.NAME} approve {approval}"))
        facts.append(("Always", approval.rule and f"Add --always to {approval.rule}."))
        facts.append(("A while", approval.likeness and "Add --for MINUTES to allow the like of it here for so long."))
    else:
        facts.append(("Allow", "It can only be denied, or left to lapse."))
    facts.append(("Deny", f"{program.NAME} deny {approval}"))
    return "\n".join(
        [
            f"{approval}  {approval.asker} asks to {approval.verb}:",
            *(_quoted(line, width) for line in lines),
            *(f"  {label and label + ':':9}{visible.one_line(text)}" for label, text in facts if text),
        ]
    )
