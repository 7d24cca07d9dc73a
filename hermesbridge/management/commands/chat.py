from typing import Any

from django.core.management import CommandParser

from hermesbridge.chat import pairing
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand, add_json, local_time
from hermesbridge.models import PairedChat
from hermesbridge.storage import data_folder


class Command(BridgeCommand):
    help = "Pair a direct chat with Hermes, to answer requests there."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("pair", help="print a command to send to Hermes in a direct chat")
        add_json(actions.add_parser("list", help="show the paired chats"))
        remove = actions.add_parser("remove", help="send a chat nothing more, and take no answer from it")
        remove.add_argument("id", help="as `chat list` shows it")

    def handle(self, *args: Any, action: str = "", **options: Any) -> None:
        if action == "pair":
            self._pair()
        elif action == "remove":
            (chat := pairing.numbered(options["id"])).delete()
            self.say(f"Removed the chat with {chat}.")
        elif options.get("json"):
            self.say_json([_as_json(chat) for chat in PairedChat.objects.all()])
        else:
            if_empty = f"No chat is paired. `{program.NAME} chat pair` pairs one."
            self.table(map(_as_row, PairedChat.objects.all()), if_empty)

    def _pair(self) -> None:
        self.say(f"Within ten minutes, send this to Hermes in a direct chat:\n\n  {pairing.begin()}\n")
        self.say("Whoever sends it can approve requests as you. In Slack, leave out the slash.")
        self.say(f"If Hermes does not know the command, run `{program.NAME} connect hermes` and restart its gateway.")
        if not data_folder.running_server():
            self.stderr.write(f"The server is not running. Start it with `{program.NAME} runserver` first.")


def _as_row(chat: PairedChat) -> list[str]:
    return [str(chat.pk), str(chat), chat.name, f"paired {local_time(chat.created_at)}"]


def _as_json(chat: PairedChat) -> dict[str, Any]:
    fields = {name: getattr(chat, name) for name in ("id", "profile", "platform", "chat_id", "user_id", "name")}
    return fields | {"created_at": chat.created_at.isoformat()}
