"""The relay's HTTP calls to the server. A request is sent again only when it cannot have run."""

import select
import time
from http.client import HTTPConnection, HTTPException

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.relay import launch
from hermesbridge.storage import data_folder

# Daphne closes a connection after 60 idle seconds, and a request that crosses with that would look lost.
MAX_IDLE_SECONDS = 30
# The longest wait that a tool accepts is 300 s.
REPLY_SECONDS = 330


class Link:
    def __init__(self, client: str) -> None:
        self._client = client
        self._idle: list[tuple[HTTPConnection, float]] = []

    def token(self) -> str:
        """Read for each call, so that a rotated token needs no restart."""
        try:
            token = data_folder.token_file(self._client).read_text(encoding="ascii").strip()
        except (OSError, ValueError):
            token = ""
        if not token or not token.isprintable():
            raise BridgeError(
                "client_not_found",
                f"{data_folder.path()} has no token for client {self._client!r}: the owner revoked it, or never "
                "added it.",
                f"`{program.NAME} client list` tells which. If it is not there, check HERMESBRIDGE_HOME, or run "
                f"`{program.NAME} client add {self._client}`.",
            )
        return token

    def post(self, body: bytes, headers: dict[str, str], *, repeatable: bool) -> tuple[int, bytes]:
        for _ in range(3 if repeatable else 1):
            authorized = headers | {"Authorization": f"Bearer {self.token()}"}
            connection = self._connect()
            try:
                connection.request("POST", "/mcp", body, authorized)
                response = connection.getresponse()
                answer = response.status, response.read()
            except (OSError, HTTPException):
                connection.close()
                continue
            self._idle.append((connection, time.monotonic()))
            return answer
        raise BridgeError(
            "outcome_unknown",
            "The bridge stopped before it answered. The call may have run, so it was not repeated.",
            "Check whether it took effect before you call again.",
        )

    def _connect(self) -> HTTPConnection:
        if connection := self._reuse():
            return connection
        deadline = time.monotonic() + launch.START_SECONDS
        while True:
            server = launch.find_or_start()
            connection = HTTPConnection("127.0.0.1", server.port, timeout=REPLY_SECONDS)
            try:
                connection.connect()
            except OSError as error:
                if time.monotonic() > deadline:
                    remedy = f"Run `{program.NAME} stop`, then `{program.NAME} runserver`."
                    raise BridgeError(
                        "bridge_unavailable",
                        f"The bridge does not answer at {server.url} ({error}).",
                        remedy,
                        retryable=True,
                    ) from None
                time.sleep(0.05)
            else:
                return connection

    def _reuse(self) -> HTTPConnection | None:
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                return None
            fresh = connection.sock is not None and time.monotonic() - since < MAX_IDLE_SECONDS
            # An idle connection is readable only if the server has closed it.
            if fresh and not select.select([connection.sock], [], [], 0)[0]:
                return connection
            connection.close()
