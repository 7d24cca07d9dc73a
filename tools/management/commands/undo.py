from typing import Any

from django.core.management import CommandParser

from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from tools.changes import summary, undo


class Command(BridgeCommand):
    help = "Take back a change, unless its files have changed since."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("change_id", nargs="?", help="by default the newest patch that has not been undone")
        parser.add_argument("--since", action="store_true", help="all later changes too, whoever made them")

    def handle(self, *args: Any, change_id: str | None = None, since: bool = False, **options: Any) -> None:
        done = undo.undo(change_id, since=since)
        ids = [str(change.pk) for change in reversed(done.changes)]
        clients = ", ".join(sorted({change.client_name for change in done.changes}))
        noun = "changes" if len(ids) > 1 else "change"
        self.say(f"Undid {noun} {summary.names(ids)}, by {clients}:")
        self.table(((f"  {file['action']}d", file["path"]) for file in done.files), "  No file had to be written.")
        if done.note:
            self.say(done.note)
        if done.reversal.steps:
            self.say(f"`{program.NAME} undo {done.record_id}` takes this back.")
