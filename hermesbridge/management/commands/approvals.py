from typing import Any

from django.core.management import CommandParser

from hermesbridge.approvals import queue
from hermesbridge.lib import program, visible
from hermesbridge.management.base import BridgeCommand, local_time
from hermesbridge.models import Approval


class Command(BridgeCommand):
    help = "Show the commands that wait for your approval."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print a JSON list")

    def writes(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        waiting = list(queue.waiting_for_terminal())
        if options["json"]:
            self.say_json([queue.as_json(approval) for approval in waiting])
        else:
            self.say("\n\n".join(map(_describe, waiting)) or "Nothing waits for your approval.")


def _describe(approval: Approval) -> str:
    """Each line of the command is behind a bar, so that none can pass for the bridge's own words."""
    lines = visible.revealed(approval.command).split("\n")
    facts = [("Folder", approval.folder), ("Why", approval.reason), *(("Rights", each) for each in approval.rights)]
    if len(lines) > 1:
        facts.insert(0, ("Length", f"{len(lines):,} lines"))
    facts.append(("Lapses", local_time(approval.approve_by or approval.lapses_at)))
    if approval.can_approve:
        facts.append(("Allow", f"{program.NAME} approve {approval}"))
        facts.append(("Always", approval.rule and f"Add --always to {approval.rule}."))
    else:
        facts.append(("Allow", "It can only be denied, or left to lapse."))
    facts.append(("Deny", f"{program.NAME} deny {approval}"))
    return "\n".join(
        [
            f"{approval}  {approval.asker} asks to run:",
            *(f"  | {line}" for line in lines),
            *(f"  {label + ':':8}{visible.one_line(text)}" for label, text in facts if text),
        ]
    )
