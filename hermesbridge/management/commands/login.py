from typing import Any

from hermesbridge.auth import signin, tokens
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import data_folder


class Command(BridgeCommand):
    help = "Print a sign-in link for the admin. It works once, within ten minutes."

    def handle(self, *args: Any, **options: Any) -> None:
        self.say(tokens.local_url() + signin.new_path())
        if not data_folder.running_server():
            self.stderr.write(f"The server is not running. Start it with `{program.NAME} runserver` first.")
