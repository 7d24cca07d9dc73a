from typing import Any

from hermesbridge import clients, home, signin
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand


class Command(BridgeCommand):
    help = "Print a sign-in link for the admin. It works once, within ten minutes."

    def handle(self, *args: Any, **options: Any) -> None:
        self.say(clients.local_url() + signin.new_path())
        if not home.running_server():
            self.stderr.write(f"The server is not running. Start it with `{program.NAME} runserver` first.")
