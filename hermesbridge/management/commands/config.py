import json
from typing import Any

from django.core.management import CommandParser

from hermesbridge import config, reach
from hermesbridge.gate import restarts
from hermesbridge.management.base import BridgeCommand


class Command(BridgeCommand):
    help = "Show or change settings. A change applies to the very next call."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        change = actions.add_parser("set", help="change one setting")
        change.add_argument("key")
        change.add_argument("value", help="true or false, a number, text, or a list split by commas")
        show = actions.add_parser("show", help="print every setting, with secrets masked")
        show.add_argument("--json", action="store_true", help="print one JSON object")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["action"] == "set":
            self._set(options["key"], options["value"])
        elif options["json"]:
            self.say(json.dumps(config.show(), indent=2))
        else:
            self.table(((key, config.as_typed(value)) for key, value in config.show().items()), "")

    def _set(self, key: str, value: str) -> None:
        before, tools = reach.measure(), restarts.tool_lists()
        config.change({key: value})
        self.say(f"{key} = {config.as_typed(config.show()[key])}")
        for line in filter(None, (*reach.report(before), *config.cautions_for(key), restarts.advice(tools))):
            self.say(line)
