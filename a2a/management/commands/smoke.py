from typing import Any

from django.core.management import CommandParser

from a2a import smoke
from a2a.ledger import transitions
from a2a.ledger.states import State
from a2a.mcp.chat import ChatArguments
from a2a.task_json import RECOVERY_WARNING
from hermesbridge.errors import BridgeError
from hermesbridge.management.base import BridgeCommand


class Command(BridgeCommand):
    help = "Send Hermes one real task, as the owner, and print its reply. Ctrl-C cancels the task."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("message", help="what to ask")
        parser.add_argument("--conversation-key", metavar="KEY", help="continue this conversation of yours")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            asked = ChatArguments.parse({name: options[name] for name in ("message", "conversation_key")})
        except BridgeError as error:
            remedy = "Give a message of 1 to 32,768 characters of UTF-8, not all blank, and a key of at most 256."
            raise BridgeError(error.code, "That cannot be sent.", remedy) from None
        task = smoke.ask(asked.message, asked.conversation_key, self.stderr.write)
        if task.state not in (State.COMPLETED, State.INPUT_REQUIRED):
            raise BridgeError(task.error_code, f"Task {task} ended as {task.state}. {task.error_message}".strip())
        self.say(task.result)
        if task.result_source in transitions.TRANSCRIPTS:
            self.stderr.write(RECOVERY_WARNING)
        if task.state == State.INPUT_REQUIRED:
            self.stderr.write(f"To answer, run smoke again with --conversation-key {task.conversation.key}")
