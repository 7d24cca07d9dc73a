import json
from typing import Any

from django.core.management import CommandParser

from hermesbridge.dashboard import status
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import data_folder


class Command(BridgeCommand):
    help = "Say whether the server runs, where, and what is switched on."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print one JSON object")

    def writes(self, options: dict[str, Any]) -> bool:
        return False

    def handle(self, *args: Any, **options: Any) -> None:
        summary = status.summary()
        if options["json"]:
            return self.say(json.dumps(summary | {"home": str(data_folder.path())}, indent=2))
        if summary["running"]:
            self.say(f"Hermes Bridge {summary['version']} is running at {summary['url']} (process {summary['pid']}).")
        else:
            self.say(f"Hermes Bridge is not running. `{program.NAME} runserver` starts it.")
        self.say(f"Data folder: {data_folder.path()}")
        for label, wanted in (("On", True), ("Off", False)):
            self.say(f"{label}: {', '.join(k for k, on in summary['switches'].items() if on is wanted) or 'nothing'}")
        return None
