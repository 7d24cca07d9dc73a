from argparse import SUPPRESS
from typing import Any

from django.core.management import CommandParser

from hermesbridge.lib import visible
from hermesbridge.lib.files import absolute
from hermesbridge.lib.text import clip
from hermesbridge.management.base import BridgeCommand, add_json, add_limit, local_time
from tools.changes import diffs, summary, timeline
from tools.models import Change
from tools.models.changes import Cause

MAX_DIFF_CHARACTERS = 5_000_000


class Command(BridgeCommand):
    help = "List what patches, commands and tasks changed, or show a diff."

    def add_arguments(self, parser: CommandParser) -> None:
        add_json(parser)
        add_limit(parser, 50)
        parser.add_argument("--task", default="", metavar="ID", help="only this task's changes")
        parser.add_argument("--path", help="only the changes to this file or folder")
        parser.add_argument(
            "--unknown", action="store_true", help="only what changed beside commands, by whatever hand"
        )
        show = parser.add_subparsers(dest="action").add_parser("show", help="print a change's diff")
        show.add_argument("change_id")
        show.add_argument("--since", action="store_true", help="the net diff of it and all later changes")
        show.add_argument("--path", default=SUPPRESS, help="only this file or folder")
        add_json(show)

    def writes(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, action: str | None = None, json: bool = False, **options: Any) -> None:
        task_id, path = options["task"], str(absolute(options["path"])) if options["path"] else ""
        if action == "show":
            shown = diffs.change_with_diff(
                options["change_id"],
                None,
                since=options["since"],
                limit=MAX_DIFF_CHARACTERS,
                task_id=task_id,
                path=path,
            )
            return self.say_json(shown) if json else self._show(shown)
        found = timeline.visible_to(None, task_id=task_id)
        found = found.filter(cause=Cause.UNKNOWN) if options["unknown"] else timeline.of_known_cause(found)
        changes = (timeline.touching(found, path) if path else found)[: options["limit"]]
        if json:
            self.say_json([summary.listed(change) for change in changes])
        else:
            self.table(map(_row, changes), "No file has been changed.")

    def _show(self, shown: dict[str, Any]) -> None:
        if "change_ids" in shown:
            self.say(f"The net diff of changes {', '.join(shown['change_ids']) or 'that are all undone'}:")
        else:
            cause = " ".join(filter(None, (shown["cause"], shown.get("label"))))
            heading = f"Change {shown['change_id']} ({shown['state']}), by {shown['client']} in {shown['project']}"
            self.say(visible.one_line(f"{heading}: {cause}"))
        if shown.get("unwitnessed"):
            self.say("Nobody can tell who wrote its files, so some may be your own work.")
        if shown.get("overlapped"):
            self.say("Something else ran there at the same time, and may have made part of it.")
        if "note" in shown:
            self.say(visible.one_line(shown["note"]))
        self.say(visible.revealed(shown["diff"]))


def _row(change: Change) -> list[str]:
    what = [clip(change.origin, 40), change.project, clip(change.summary, 60)]
    return [str(change.pk), local_time(change.at), change.client_name, change.state_and_marks, *what]
