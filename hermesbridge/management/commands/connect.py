from contextlib import nullcontext
from typing import Any

from django.core.management import CommandParser

from hermesbridge import hooks, reach
from hermesbridge.connect import apply
from hermesbridge.connect.targets import TARGETS
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from hermesbridge.models import Group
from hermesbridge.storage import data_folder

_MEANING = {
    Group.WORKBENCH: "work in the approved folders, as far as the switches allow",
    Group.WORKERS: "start Hermes workers once they are enabled",
    Group.DELEGATE: "give Hermes tasks",
    Group.IDENTITY: "see and change which account is which person",
}


class Command(BridgeCommand):
    help = "Register the bridge with a program on this machine. `rollback` undoes it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("target", choices=list(TARGETS), type=str.lower)
        parser.add_argument("--allow", metavar="GROUPS", help=f"any of {','.join(Group)}")
        parser.add_argument("--print", action="store_true", help="show what it would do, and change nothing")
        for option in hooks.client_options:
            option.add_to_connect(parser)
        for step in hooks.connect_steps:
            for flag, purpose in step.flags.items():
                parser.add_argument(flag, action="store_true", help=f"for {step.target}: {purpose}")

    def writes(self, options: dict[str, Any]) -> bool:
        return not options["print"]

    def handle(self, *args: Any, **options: Any) -> None:
        target, printing = TARGETS[options["target"]], options["print"]
        for step in hooks.connect_steps:
            for flag in step.flags:
                if options[flag[2:].replace("-", "_")] and step.target != target.name:
                    raise BridgeError("invalid_flag", f"{flag} is only for the target {step.target}.", "Leave it out.")
        with nullcontext() if printing else data_folder.lock("connect"):
            before = reach.measure()
            plan = apply.prepare(target, options)
            if not printing:
                apply.carry_out(plan)
        groups = plan.groups
        self.say(f"Client {target.name} {'would be' if printing else 'is'} granted {','.join(groups) or 'nothing'}:")
        for group in groups:
            self.say(f"  {group}: {_MEANING[group]}")
        for line in [] if printing else reach.report(before):
            self.say(line)
        if not plan.lines:
            self.say("Its files need no change.")
        else:
            self.say("Would change:" if printing else "Changed:")
        for line in plan.lines:
            self.say(f"  {line}")
        for note in plan.notes:
            self.say(note)
        if printing:
            return self.say("Nothing was changed.")
        if data_folder.stop_marker().exists():
            self.say(f"The bridge was stopped, and stays so until `{program.NAME} runserver`.")
        backups = data_folder.path() / "backups"
        self.say(f"`{program.NAME} rollback {target.name}` shows how to undo this. Backups are in {backups}.")
        return self.say(target.restart)
