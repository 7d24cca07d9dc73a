import logging
import re
import sys
from typing import Any

from django.core.management import CommandParser

from hermesbridge.auth import signin
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.management.base import BridgeCommand
from hermesbridge.models import bridge_settings
from hermesbridge.storage import config_cache, copies, data_folder, database, failures, reserve

logger = logging.getLogger("hermesbridge.server")

CHECK_SECONDS = 2


class Command(BridgeCommand):
    help = "Serve the bridge on this machine, until Ctrl-C or `stop`."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("address", nargs="?", help="PORT or 127.0.0.1:PORT; 0 picks a free port")
        parser.add_argument("--noreload", action="store_true", help="accepted out of habit: it never reloads")
        parser.add_argument("--unless-running", action="store_true", help="if it runs already, say where and succeed")

    def execute(self, *args: Any, **options: Any) -> None:
        port = _parse_port(options["address"])
        try:
            # A short wait, since relays and `stop` take this lock for an instant to see whether it is free.
            held = data_folder.lock("server").acquire(timeout=1)
        except TimeoutError:
            server = data_folder.running_server()
            if server and options["unless_running"] and port in (None, server.port):
                self.say(f"Hermes Bridge is running at {server.url} already, so no other was started.")
                return self.say(f"`{program.NAME} login` prints a sign-in link, and `{program.NAME} stop` ends it.")
            where = f" at {server.url}" if server else ""
            raise BridgeError(
                "server_running",
                f"A server for {data_folder.path()} is already running{where}.",
                f"`{program.NAME} stop` ends it.",
            ) from None
        with held:
            data_folder.forget_server()
            data_folder.stop_marker().unlink(missing_ok=True)
            reserve.make_room()
            database.require_sound(CHECK_SECONDS)
            database.prepare()
            copies.mark_as_original()
            config_cache.revision()  # Its connection keeps the database's files open from here on.
            data_folder.hold()
            try:
                self._serve(bridge_settings().port if port is None else port)
            finally:
                data_folder.forget_server()
            if data_folder.is_replaced():
                raise failures.replaced()
            database.checkpoint()

    def _serve(self, port: int) -> None:
        from hermesbridge import startup
        from hermesbridge.web import logs
        from hermesbridge.web.server import BridgeServer

        startup.register_apps()
        logs.configure()
        from hermesbridge.asgi import application

        startup.run_steps()
        sign_in = signin.new_path() if sys.stdout.isatty() else None

        def announce(actual_port: int) -> None:
            data_folder.record_server(actual_port)
            url = f"http://127.0.0.1:{actual_port}"
            logger.info("Listening at %s", url)
            self.say(f"Hermes Bridge is running at {url}")
            self.say(f"Sign in: {url}{sign_in}" if sign_in else f"`{program.NAME} login` prints a sign-in link.")

        BridgeServer(application, port, announce).serve()


def _parse_port(address: str | None) -> int | None:
    if address is None:
        return None
    match = re.fullmatch(r"(?:(?:127\.0\.0\.1|localhost):)?([0-9]{1,5})", address)
    if not match or int(match[1]) > 65535:
        raise BridgeError(
            "invalid_address",
            f"Cannot serve at {clip(address, 80)!r}: the bridge listens only on loopback.",
            "Give PORT or 127.0.0.1:PORT. Other machines reach it through a tunnel.",
        )
    return int(match[1])
