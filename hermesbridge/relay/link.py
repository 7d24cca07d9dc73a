"""The relay's HTTP calls to the server, with their headers. A request is sent again only when it cannot have run."""

import base64
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote

import psutil

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.relay import launch
from hermesbridge.storage import data_folder

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"

# Daphne closes a connection after 60 idle seconds, and a request that crosses with that would look lost.
MAX_IDLE_SECONDS = 30
# The longest wait that a tool accepts is 300 s.
REPLY_SECONDS = 330


class Headers:
    def __init__(self, *, follow_cwd: bool) -> None:
        self.version = ""
        """The revision that the handshake agreed, if there was one."""
        self._fixed = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        self.is_below_a_worker = _is_below_a_worker()
        if self.is_below_a_worker:
            self._fixed["X-Hermes-Chatbridge-Worker"] = "1"
        with suppress(OSError):  # The folder may have been deleted.
            if follow_cwd:
                self._fixed["X-Hermesbridge-Cwd"] = quote(os.getcwd(), errors="surrogateescape")

    def of(self, message: dict[str, Any]) -> dict[str, str]:
        """Build a request's headers. From revision 2026-07-28 they repeat parts of it, such as its version."""
        stated, params = stated_version(message), message.get("params", {})
        values = {}
        if stated:
            values["MCP-Protocol-Version"] = stated
            values["Mcp-Method"] = message["method"]
            values["Mcp-Name"] = params.get("name", params.get("uri"))
        elif message["method"] != "initialize":
            values["MCP-Protocol-Version"] = self.version
        repeated = {name: _header_value(value) for name, value in values.items() if value and isinstance(value, str)}
        return self._fixed | repeated


def stated_version(message: dict[str, Any]) -> str:
    """Give the revision that a request names, as each does from 2026-07-28."""
    match message:
        case {"params": {"_meta": dict(meta)}} if isinstance(version := meta.get(_VERSION_KEY), str):
            return version
    return ""


def _is_below_a_worker() -> bool:
    # Hermes passes its servers none of its environment, so the mark is looked for in the processes above.
    # A `${…}` in the server's entry would pass it on, but makes a gateway that multiplexes drop all its MCP servers.
    process: psutil.Process | None = psutil.Process()
    with suppress(psutil.Error, OSError):
        while process:
            if process.environ().get("HERMES_CHATBRIDGE_WORKER") == "1":
                return True
            process = process.parent()
    return False


def _header_value(text: str) -> str:
    text = text[:1000]
    is_plain = text.isascii() and text.isprintable()
    would_be_misread = text != text.strip() or text.startswith("=?base64?")
    if is_plain and not would_be_misread:
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


class RelayedCall:
    """A request of the client's that has no answer yet."""

    def __init__(self, call_id: object = None) -> None:
        self.id = call_id
        self.began = time.monotonic()
        self.dropped = threading.Event()
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()

    def drop(self) -> None:
        """Hang up, from any thread. The server then keeps what it would have answered for a later call."""
        with self._lock, suppress(OSError):
            self.dropped.set()
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def using(self, connection: HTTPConnection) -> Iterator[None]:
        """Let `drop` cut this connection meanwhile. Raise an OSError if the call has been dropped."""
        with self._lock:
            if self.dropped.is_set():
                raise ConnectionAbortedError
            self._socket = connection.sock
        try:
            yield
        finally:
            with self._lock:
                self._socket = None


class ServerLink:
    def __init__(self, client: str) -> None:
        self.client = client
        self._idle: list[tuple[HTTPConnection, float]] = []

    def token(self) -> str:
        """Read for each call, so that a rotated token needs no restart."""
        try:
            token = data_folder.token_file(self.client).read_text(encoding="ascii").strip()
        except (OSError, ValueError):
            token = ""
        if not token or not token.isprintable():
            raise BridgeError(
                "client_not_found",
                f"{data_folder.path()} has no token for client {self.client!r}: the owner revoked it, or never "
                "added it.",
                f"`{program.NAME} client list` tells which. If it is not there, check HERMESBRIDGE_HOME, or run "
                f"`{program.NAME} client add {self.client}`.",
            )
        return token

    def post(self, call: RelayedCall, body: bytes, headers: dict[str, str], *, repeatable: bool) -> tuple[int, bytes]:
        """Send a request, starting the server if need be, and give the status and body of its answer."""
        for _ in range(3 if repeatable else 1):
            authorized = self._authorized(headers)
            connection = self._connect()
            try:
                with call.using(connection):
                    connection.request("POST", "/mcp", body, authorized)
                    response = connection.getresponse()
                    answer = response.status, response.read()
            except (OSError, HTTPException):
                connection.close()
                if call.dropped.is_set():
                    break
                continue
            self._idle.append((connection, time.monotonic()))
            return answer
        raise BridgeError(
            "outcome_unknown",
            "The bridge stopped before it answered. The call may have run, so it was not repeated.",
            "Check whether it took effect before you call again.",
        )

    def events(self, call: RelayedCall, body: bytes | None, headers: dict[str, str]) -> Iterator[bytes]:
        """Give each message of a stream, until it breaks. With no body it is a GET. It starts no server.

        The first item is empty, and means that the stream is open. An answer that is no stream is given whole.
        """
        if (server := data_folder.running_server()) is None:
            return
        connection = HTTPConnection("127.0.0.1", server.port, timeout=REPLY_SECONDS)
        with closing(connection), suppress(OSError, HTTPException, BridgeError):
            connection.connect()
            with call.using(connection):
                connection.request("POST" if body else "GET", "/mcp", body, self._authorized(headers))
                response = connection.getresponse()
                if response.getheader("Content-Type") != "text/event-stream":
                    yield response.read()
                    return
                yield b""
                # The server writes each message as one line.
                yield from (line.removeprefix(b"data:") for line in response if line.startswith(b"data:"))

    def _authorized(self, headers: dict[str, str]) -> dict[str, str]:
        return headers | {"Authorization": f"Bearer {self.token()}"}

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
