"""Daphne, with what it lacks: a cap on bodies, hooks at start and stop, and an error when it cannot listen.

No other file touches Daphne's or Twisted's internals, and pyproject.toml caps both.
 Importing it installs Twisted's reactor.
"""

import asyncio
import gc
import io
import json
import logging
import signal
import sys
from collections.abc import Callable
from typing import Any

import daphne.server  # isort: skip - it must come before anything that imports the reactor
from daphne import http_protocol
from twisted.internet import reactor as _reactor
from twisted.internet import tcp
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.error import CannotListenError
from twisted.protocols.policies import WrappingFactory

from hermesbridge.background import supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.notifier import listening
from hermesbridge.storage import data_folder, failures
from hermesbridge.web import mcp_endpoint
from hermesbridge.web.extra_ports import Address, ExtraPort, extra_ports
from hermesbridge.web.guard import Application, Receive, Scope, Send

logger = logging.getLogger(__name__)
reactor: Any = _reactor

MAX_BODY_BYTES = 1024 * 1024
_TOO_LARGE = json.dumps(BridgeError("too_large", "The body is over 1 MiB.", "Send less at a time.").as_json()).encode()


class CappedRequest(http_protocol.WebRequest):  # type: ignore[misc]
    """Daphne takes in a whole body before the application runs, so only here can a cap protect memory."""

    received = 0
    refused = False

    def gotLength(self, length: int | None) -> None:
        self.content = io.BytesIO()
        self._parsePOSTFormSubmission = False  # Twisted would parse a form that only Django uses.
        if length and length > MAX_BODY_BYTES:
            self.requestHeaders.removeHeader(b"expect")
            self._refuse()

    def handleContentChunk(self, data: bytes) -> None:
        self.received += len(data)
        if self.received > MAX_BODY_BYTES:
            self._refuse()
        if not self.refused:
            self.content.write(data)

    def requestReceived(self, *request_line: bytes) -> None:
        if not self.refused:
            # Daphne would act on these by itself, before the guard has seen the request.
            self.requestHeaders.removeHeader(b"upgrade")
            self.requestHeaders.removeHeader(b"daphne-root-path")
            super().requestReceived(*request_line)

    def finish(self) -> None:
        # Twisted would send the reply only some turns of the loop later, after everyone has tidied up.
        if self.channel and not self.channel.transport.disconnecting:
            self.channel.transport.doWrite()
        super().finish()

    def _refuse(self) -> None:
        if self.refused:
            return
        self.refused = True
        transport = self.channel.transport
        transport.write(
            b"HTTP/1.1 413 Content Too Large\r\nConnection: close\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (len(_TOO_LARGE), _TOO_LARGE)
        )
        # Closing on unread data resets the connection and loses the answer, so discard for a moment first.
        reactor.callLater(2, transport.loseConnection)

    def __repr__(self) -> str:
        return "<request>"  # Daphne logs this, and the stock one holds the path with its token.


class BridgeServer(daphne.server.Server):  # type: ignore[misc]
    def __init__(self, application: Application, port: int, on_ready: Callable[[int], None]) -> None:
        super().__init__(
            self._route,
            endpoints=[f"tcp:port={port}:interface=127.0.0.1:backlog=1024"],
            server_name="hermesbridge",
            request_buffer_size=MAX_BODY_BYTES,
            verbosity=0,
        )
        self._main = application
        self._extra_ports = [ExtraPortFactory(self, reactor, listener) for listener in extra_ports]
        self._port = port
        self._on_ready = on_ready
        self._failure: BridgeError | None = None
        self._life: asyncio.Task[None] | None = None
        self._leaving = asyncio.Event()
        self._listening: list[Any] = []

    def serve(self) -> None:
        """Run until SIGINT, SIGTERM, SIGHUP or `stop`."""
        # Closing the terminal must not leave commands running. Under nohup the signal stays ignored.
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
        http_protocol.WebRequest = CappedRequest
        # What is loaded by now stays for good, and scanning it at each full collection would stall a call.
        gc.collect()
        gc.freeze()
        gc.set_threshold(5000)
        reactor.callWhenRunning(reactor.callLater, 0, self._begin)
        self.run()
        if self._failure:
            raise self._failure

    def create_application(self, protocol: Any, scope: Scope) -> Any:
        door = protocol.channel.factory
        scope["application"] = door.listener.application if isinstance(door, ExtraPortFactory) else self._main
        return super().create_application(protocol, scope)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        await scope.pop("application")(scope, receive, send)

    def listen_success(self, listener: Any) -> None:
        super().listen_success(listener)
        self._listening.append(listener)
        self.http_factory._logFile = None  # Twisted would write each request's line to a log that nobody keeps.

    def listen_error(self, failure: Any) -> None:
        cause = getattr(failure.value, "socketError", failure.value)
        self._failure = BridgeError(
            "port_busy",
            f"Cannot listen on port {self._port} ({getattr(cause, 'strerror', cause)}).",
            f"End what holds it, or choose another with `{program.NAME} config set port NUMBER`.",
        )
        self.stop()

    def kill_all_applications(self) -> Deferred[None]:
        """Replace Daphne's hook before shutdown, which fails on a connection whose request is half sent."""
        return Deferred.fromFuture(asyncio.ensure_future(self._end()))

    def _begin(self) -> None:
        self._life = asyncio.ensure_future(self._live())

    async def _live(self) -> None:
        try:
            async with mcp_endpoint.manager.run():
                supervisor.start()
                for extra in self._extra_ports:
                    await extra.adjust()
                    supervisor.spawn(extra.follow_settings())
                self._on_ready(self.listening_addresses[0][1])
                supervisor.spawn(self._obey_stop())
                await self._leaving.wait()
        except Exception as error:
            # The SDK's task group wraps what passes through it.
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            if failures.is_of_storage(cause):
                self._failure = failures.of_storage(cause)
            else:
                logger.exception("The server could not carry on.")
                self._failure = BridgeError("bridge_internal", f"The server could not carry on: {cause}.")
            reactor.stop()

    async def _obey_stop(self) -> None:
        """`stop` leaves a file rather than sending a signal, which on Windows would end the server uncleanly."""
        marker = data_folder.stop_marker()
        while not marker.exists():
            await asyncio.sleep(0.25)
        reactor.stop()

    async def _end(self) -> None:
        # Listening ends first: a refused connection tells a relay for certain that its call did not run.
        for listener in self._listening:
            listener.stopListening()
        for extra in self._extra_ports:
            extra.retire()
        requests = [d["application_instance"] for d in self.connections.values() if d.get("application_instance")]
        for request in requests:
            request.cancel()
        if requests:
            await asyncio.wait(requests, timeout=2)
        # Or a connection that was kept alive would bring in calls while their work is being ended.
        for connection in reactor.getReaders():
            if isinstance(connection, tcp.Server):
                connection.loseConnection()  # type: ignore[no-untyped-call]
        await supervisor.stop()
        self._leaving.set()
        if self._life:
            await self._life


logger = logging.getLogger(__name__)

RETRY_SECONDS = 2


class ExtraPortFactory(http_protocol.HTTPFactory):  # type: ignore[misc]
    def __init__(self, server: Any, reactor: Any, listener: ExtraPort) -> None:
        super().__init__(server)
        self.listener = listener
        self._reactor = reactor
        self._address: Address | None = None
        self._port: Any = None
        self._retired = False
        self._tracker: Any = WrappingFactory(self)  # type: ignore[no-untyped-call]

    async def follow_settings(self) -> None:
        with listening(supervisor.config_changed) as changes:
            while True:
                await changes.wait(RETRY_SECONDS)
                try:
                    await self.adjust()
                except Exception:
                    logger.exception("The %s listener could not follow its settings.", self.listener.name)

    async def adjust(self) -> None:
        """Open and close the further ports as the settings say.

        A port that cannot be had is reported once, and tried again at each call.
        """
        wanted = self.listener.address()
        moved, self._address = wanted != self._address, wanted
        if moved:
            await self._close()
        if wanted is None or self._port or self._retired:
            return
        try:
            self._port = self._reactor.listenTCP(wanted.port, self._tracker, backlog=1024, interface=wanted.host)
            logger.info("%s is listening at %s", self.listener.name, wanted)
        except CannotListenError as error:
            if moved:
                cause = getattr(error.socketError, "strerror", error.socketError)
                logger.warning("%s cannot listen at %s (%s), and keeps trying.", self.listener.name, wanted, cause)

    def retire(self) -> None:
        """Close for good, as the server is leaving."""
        self._retired = True
        self._stop_listening()

    def _stop_listening(self) -> Any:
        port, self._port = self._port, None
        return port and port.stopListening()

    async def _close(self) -> None:
        await maybeDeferred(self._stop_listening).asFuture(asyncio.get_running_loop())
        # A kept-alive connection would go on being served at an address that the owner has closed.
        for connection in list(self._tracker.protocols):
            connection.loseConnection()
