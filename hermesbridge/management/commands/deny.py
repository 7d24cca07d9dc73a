from typing import Any

from django.core.management import CommandParser

from hermesbridge.approvals import queue
from hermesbridge.approvals.queue import Choice
from hermesbridge.management.base import BridgeCommand


class Command(BridgeCommand):
    help = "Refuse a command that waits for your approval."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("id", help="as `approvals` shows it")

    def handle(self, *args: Any, **options: Any) -> None:
        self.say(queue.outcome(queue.answer(options["id"], Choice.DENY, queue.IN_TERMINAL)))
