from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from hermesbridge import importer, status
from hermesbridge.approvals import queue
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import data_folder


class Command(BridgeCommand):
    help = "Say whether the server runs, where, what is switched on, and what waits."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print one JSON object")

    def writes(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        summary, waiting = status.summary(), queue.waiting_for_terminal().count()
        warnings = [line for name in importer.imported() for line in importer.drift(Path(name))]
        if options["json"]:
            return self.say_json(
                summary | {"home": str(data_folder.path()), "approvals": waiting, "warnings": warnings}
            )
        if summary["running"]:
            self.say(f"Hermes Bridge {summary['version']} is running at {summary['url']} (process {summary['pid']}).")
        else:
            self.say(f"Hermes Bridge is not running. `{program.NAME} runserver` starts it.")
        self.say(f"Data folder: {data_folder.path()}")
        for label, wanted in (("On", True), ("Off", False)):
            self.say(f"{label}: {', '.join(k for k, on in summary['switches'].items() if on is wanted) or 'nothing'}")
        if waiting:
            self.say(f"Waiting for your approval: {waiting}. `{program.NAME} approvals` shows what.")
        for line in warnings:
            self.say(f"WARNING: {line}")
        return None
