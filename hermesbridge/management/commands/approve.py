from typing import Any

from django.core.management import CommandParser

from hermesbridge.approvals import queue
from hermesbridge.approvals.queue import Choice
from hermesbridge.management.base import BridgeCommand


class Command(BridgeCommand):
    help = "Let a command that waits for your approval run."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("id", help="as `approvals` shows it")
        more = parser.add_mutually_exclusive_group()
        more.add_argument("--always", action="store_true", help="also allow this command, host or remote from now on")
        more.add_argument(
            "--for",
            type=int,
            dest="minutes",
            metavar="MINUTES",
            help="also allow, for so long, what that client asks with the same rights in the same project",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        choice = Choice.ALWAYS if options["always"] else Choice.ONCE
        self.say(queue.outcome(queue.answer(options["id"], choice, queue.IN_TERMINAL, options["minutes"])))
