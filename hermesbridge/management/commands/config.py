import json
from collections.abc import Callable
from typing import Any

from django.core.management import CommandParser

from hermesbridge import config, reach
from hermesbridge.gate import restarts
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand


class Command(BridgeCommand):
    help = "Show or change settings. A change applies to the very next call."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        change = actions.add_parser("set", help="change one setting")
        change.add_argument("key")
        change.add_argument("value", help="true or false, a number, text, or a list split by commas")
        for action, purpose in (
            ("add", "put one item at the end of a list"),
            ("remove", "take one item out of a list"),
        ):
            item = actions.add_parser(action, help=purpose)
            item.add_argument("key")
            item.add_argument("value")
        actions.add_parser("reveal", help="print one secret").add_argument("key")
        show = actions.add_parser("show", help="print every setting, with secrets masked")
        show.add_argument("--json", action="store_true", help="print one JSON object")

    def writes(self, options: dict[str, Any]) -> bool:
        return options["action"] not in ("show", "reveal")

    def handle(self, *args: Any, action: str = "", key: str = "", value: str = "", **options: Any) -> None:
        if action == "set":
            self._edit(key, lambda: config.change({key: value}))
        elif action == "add":
            self._edit(key, lambda: config.add(key, value))
        elif action == "remove":
            self._edit(key, lambda: config.remove(key, value))
        elif action == "reveal":
            self.say(config.reveal(key))
        elif options["json"]:
            self.say(json.dumps(config.show(), indent=2))
        else:
            self.table(((key, config.as_typed(value)) for key, value in config.show().items()), "")

    def _edit(self, key: str, edit: Callable[[], None]) -> None:
        earlier, before, tools = config.show(), reach.measure(), restarts.tool_lists()
        edit()
        now = config.show()
        self.say(f"{key} = {config.as_typed(now[key])}")
        for other in now.keys() - {key}:
            if (earlier[other], now[other]) == ("", config.MASK):
                self.say(f"A {other} was made. `{program.NAME} config reveal {other}` prints it.")
        for line in filter(None, (*reach.report(before), *config.remarks_on(key), restarts.advice(tools))):
            self.say(line)
