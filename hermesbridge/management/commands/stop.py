from typing import Any

from hermesbridge import home
from hermesbridge.errors import BridgeError
from hermesbridge.management.base import BridgeCommand

WAIT_SECONDS = 30


class Command(BridgeCommand):
    help = "End the running server cleanly. No relay starts another until the next `runserver`."

    def execute(self, *args: Any, **options: Any) -> None:
        """It opens no database, so that it works when the database does not."""
        if not home.path().is_dir():
            return self.say("Hermes Bridge is not running.")
        server = home.running_server()
        lock = home.lock("server")
        # Again each second, since a server that is just starting clears the marker.
        for _ in range(WAIT_SECONDS):
            home.stop_marker().touch(mode=0o600)
            try:
                with lock.acquire(timeout=1):
                    return self.say("Hermes Bridge has stopped." if server else "Hermes Bridge is not running.")
            except TimeoutError:
                continue
        process = f"process {server.pid}" if server else "its process"
        raise BridgeError("stop_failed", f"The server has not stopped after {WAIT_SECONDS} s. End {process} yourself.")
