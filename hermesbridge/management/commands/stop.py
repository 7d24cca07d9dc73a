from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.management.base import BridgeCommand
from hermesbridge.storage import data_folder

WAIT_SECONDS = 30


class Command(BridgeCommand):
    help = "End the running server cleanly. No relay starts another until the next `runserver`."

    def execute(self, *args: Any, **options: Any) -> None:
        # It opens no database, so that it works when the database does not.
        if not data_folder.path().is_dir():
            return self.say("Hermes Bridge is not running.")
        server = data_folder.running_server()
        lock = data_folder.lock("server")
        # Again each second, since a server that is just starting clears the marker.
        for _ in range(WAIT_SECONDS):
            data_folder.stop_marker().touch(mode=0o600)
            try:
                with lock.acquire(timeout=1):
                    return self.say("Hermes Bridge has stopped." if server else "Hermes Bridge is not running.")
            except TimeoutError:
                continue
        process = f"process {server.pid}" if server else "its process"
        raise BridgeError(
            "stop_failed", f"The server has not stopped after {WAIT_SECONDS} s.", f"End {process} yourself."
        )
