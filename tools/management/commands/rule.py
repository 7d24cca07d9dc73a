from typing import Any

from django.core.management import CommandParser

from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from tools.commands import rules
from tools.commands.sandbox import landlock
from tools.models import Rule


class Command(BridgeCommand):
    help = "Manage the commands that clients may run."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="allow commands that start with these words")
        add.add_argument("command", help='in quotes, such as "git status"')
        add.add_argument("--exact", action="store_true", help="allow no further words")
        add.add_argument("--network", action="store_true", help="let it use the network")
        add.add_argument("--no-sandbox", action="store_true", help="let it read and change all that you can")
        actions.add_parser("list", help="show every rule")
        actions.add_parser("remove", help="withdraw every rule with these words").add_argument("command")

    def handle(self, *args: Any, action: str = "", command: str = "", **options: Any) -> None:
        if action == "add":
            rule = rules.add(
                command, exact=options["exact"], network=options["network"], sandbox=not options["no_sandbox"]
            )
            self.say(f"Allowed {rule} ({_terms(rule)}).")
            if rules.is_a_shell(rule):
                self.say(rules.SHELL_WARNING)
        elif action == "list":
            rows = ((rule.command, _terms(rule)) for rule in Rule.objects.select_related("root"))
            self.table(rows, f'There are no rules. `{program.NAME} rule add "COMMAND"` allows a command.')
        else:
            rules.remove(command)
            self.say(f"Removed the rule {command}.")


def _terms(rule: Rule) -> str:
    confined = landlock.confines(rule)
    flags = {
        "exact" if rule.exact else "prefix": True,
        f"in {rule.root}": rule.root is not None,
        "sandboxed" if confined else "no sandbox": True,
        "network": confined and rule.network,
        "more folders": confined and bool(rule.read_folders or rule.write_folders),
    }
    return ", ".join(flag for flag, on in flags.items() if on)
