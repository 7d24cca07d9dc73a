"""The `rule` command manages the commands that clients may run."""

from typing import Any

from django.core.management import CommandParser

from hermesbridge import doctor, reach
from hermesbridge.fields import lines
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from tools.access import roots
from tools.commands import rules
from tools.models import RemoteRule, Rule
from tools.sandbox import levels

_SWITCHES = {
    "exact": "allow no further words",
    "shell": "allow exactly this shell line, pipes and all",
    "ask": "ask you each time",
    "network": "let it use the network",
    "read_protected": "show it protected files, such as .env",
    "git_config": "let it change git's configuration and hooks",
}


class Command(BridgeCommand):
    help = "Manage the commands that clients may run."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="allow commands that start with these words")
        add.add_argument("command", help='in quotes, such as "git status"')
        for name, meaning in _SWITCHES.items():
            add.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=meaning)
        add.add_argument("--no-sandbox", action="store_true", help="let it read and change all that you can")
        add.add_argument("--root", metavar="PATH", help="allow it only in this root")
        add.add_argument("--read", action="append", metavar="PATH", help="a further folder or file that it may read")
        add.add_argument("--write", action="append", metavar="PATH", help="a further folder that it may change")
        add.add_argument("--timeout", type=int, metavar="SECONDS", help="its own time limit")
        actions.add_parser("list", help="show every rule")
        remove = actions.add_parser("remove", help="withdraw every rule with these words")
        remove.add_argument("command")
        remove.add_argument("--root", metavar="PATH", help="withdraw only the one that is tied to this root")

    def handle(self, *args: Any, action: str = "", command: str = "", **options: Any) -> None:
        if action == "list":
            rows = [(rule.command, _terms(rule)) for rule in Rule.objects.select_related("root")]
            rows += [(str(rule), f"in {rule.project}, with your credentials") for rule in RemoteRule.objects.all()]
            self.table(rows, f'There are no rules. `{program.NAME} rule add "COMMAND"` allows a command.')
            return
        before, root = reach.measure(), roots.named(options["root"]) if options["root"] is not None else None
        if action == "add":
            terms = {name: options[name] for name in (*_SWITCHES, "timeout")}
            for flag in ("read", "write"):
                if options[flag]:
                    terms[f"{flag}_folders"] = "\n".join(map(roots.absolute, options[flag]))
            rule = rules.add(command, root=root, sandbox=not options["no_sandbox"], **terms)
            said = [f"Allowed {rule} ({_terms(rule)}).", *doctor.remarks_on(rule).values()]
        else:
            rules.remove(command, root)
            said = [f"Removed the rule {command}."]
        for line in (*said, *reach.report(before)):
            self.say(line)


def _terms(rule: Rule) -> str:
    confined = levels.confines(rule)
    flags = {
        "exact" if rule.exact else "prefix": True,
        "in a shell": rule.shell,
        f"in {rule.root}": rule.root is not None,
        "asks": rule.ask,
        "sandboxed" if confined else "no sandbox": True,
        "network": confined and rule.network,
        "reads protected files": confined and rule.read_protected,
        "configures git": confined and rule.git_config,
        f"reads {' and '.join(lines(rule.read_folders))}": confined and bool(rule.read_folders),
        f"writes {' and '.join(lines(rule.write_folders))}": confined and bool(rule.write_folders),
        f"{rule.timeout} s": bool(rule.timeout),
    }
    return ", ".join(flag for flag, on in flags.items() if on)
