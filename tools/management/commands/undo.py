from typing import Any

from django.core.management import CommandParser

from hermesbridge.management.base import BridgeCommand
from tools.changes import undo


class Command(BridgeCommand):
    help = "Revert a patch, unless its files have changed since."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("change_id", nargs="?", help="by default the newest that has not been undone")

    def handle(self, *args: Any, change_id: str | None = None, **options: Any) -> None:
        done = undo.undo(change_id)
        change = done.first
        self.say(f"Undid change {change.pk}, by {change.client_name}:")
        self.table(((f"  {file['action']}d", file["path"]) for file in done.files), "")
