from typing import Any

from django.core.management import CommandParser

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program, visible
from hermesbridge.lib.files import absolute
from hermesbridge.management.base import BridgeCommand
from tools.changes import summary
from tools.fs import paths
from tools.undo import undo
from tools.undo.undo_plan import UndoPlan, UndoRequest


class Command(BridgeCommand):
    help = "Take back a change, keeping what was edited since."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("change_id", nargs="?", help="by default the newest change that stands")
        parser.add_argument("--since", action="store_true", help="all later changes too, whoever made them")
        parser.add_argument("--client", default="", metavar="NAME", help="only this client's changes")
        parser.add_argument("--task", default="", metavar="ID", help="only this task's changes")
        parser.add_argument("--path", action="append", default=[], help="only this file or folder; may be repeated")
        parser.add_argument("--skip-conflicts", action="store_true", help="leave what cannot go back, and do the rest")
        parser.add_argument("--dry-run", action="store_true", help="show what it would do, and write nothing")

    def handle(self, *args: Any, change_id: str | None = None, **options: Any) -> None:
        for path in options["path"]:
            paths.require_usable(path)
        request = UndoRequest(
            change_id,
            since=options["since"],
            client_name=options["client"],
            task_id=options["task"],
            paths=[str(absolute(path)) for path in options["path"]],
            skip_conflicts=options["skip_conflicts"],
        )
        if options["dry_run"]:
            self._show(undo.preview(request), request)
            return
        try:
            done = undo.undo(request)
        except undo.PathsNeeded as error:
            self._show(error.preview, request)
            raise BridgeError(error.code, "Nothing was undone.", error.remedy, status=error.status) from None
        self._show(done, request)
        if done.steps:
            self.say(f"`{program.NAME} undo {done.record_id}` takes this back.")

    def _show(self, plan: UndoPlan, request: UndoRequest) -> None:
        changes = [share.change for share in reversed(plan.shares or plan.offered)]
        ids = summary.names([str(change.pk) for change in changes])
        clients = ", ".join(sorted({change.client_name for change in changes}))
        noun = "changes" if len(changes) > 1 else "change"
        verb, ending = ("Undid", "d") if plan.record_id else ("Would undo", "")
        if plan.is_partial:
            verb += " part of"
        self.say(f"{verb} {noun} {ids}, by {clients}:")
        rows = [(f"  {file['action']}{ending}", file["path"]) for file in plan.files]
        rows += [("  skipped" if plan.record_id else "  conflict", path) for path in plan.conflicting_paths]
        self.table(rows, "  No file to write.")
        if plan.conflicts and not (plan.record_id or request.skip_conflicts):
            self.say("A conflict stops the whole undo, unless you add --skip-conflicts.")
        if plan.unwitnessed and not request.paths:
            whose = "your own work"
            if any(change.overlapped for change in plan.unwitnessed):
                whose += ", or that of a task or command that ran at the same time"
            self.say(f"Nobody can tell who wrote these, so some may be {whose}. Only those that you name go back.")
        if plan.note:
            self.say(visible.one_line(plan.note))
