"""Daphne, with what it lacks: bounds on connections and bodies, early refusals, and hooks at start and stop.

No other file touches Daphne's or Twisted's internals, and pyproject.toml caps both.
Importing it installs Twisted's reactor.
"""

import asyncio
import gc
import io
import logging
import signal
import sys
from collections.abc import Callable, Hashable
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from hermesbridge import hooks

import daphne.server  # isort: skip - it must come before anything that imports the reactor
from daphne import http_protocol
from django.db import DatabaseError
from twisted.internet import reactor as _reactor
from twisted.internet import tcp
from twisted.internet.defer import Deferred
from twisted.internet.error import CannotListenError
from twisted.internet.protocol import ServerFactory
from twisted.web import http

from hermesbridge.background import supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import descriptors, program
from hermesbridge.storage import data_folder, failures
from hermesbridge.web import guard, mcp
from hermesbridge.web.connections import TUNNEL, Connections, Wait
from hermesbridge.web.extra_ports import Address, ExtraPort, PortKeeper
from hermesbridge.web.guard import Application, Receive, Scope, Send

logger = logging.getLogger(__name__)
reactor: Any = _reactor
_HTTPChannel: Any = http.HTTPChannel
_Port: Any = tcp.Port

MAX_BODY_BYTES = 1024 * 1024
SCREEN_AFTER_SECONDS = 0.01


class Request(http_protocol.WebRequest):  # type: ignore[misc]
    """A request that caps its body as it arrives, since Daphne takes in all of it before the application runs."""

    screened = False
    sender: Hashable = None

    def gotLength(self, length: int | None) -> None:
        self.content = io.BytesIO()
        self._parsePOSTFormSubmission = False  # Twisted would parse a form that only Django uses.
        self._require_within_cap(length or 0)

    def handleContentChunk(self, data: bytes) -> None:
        self._require_within_cap(self.content.tell() + len(data))
        if not self.channel.refused:
            self.content.write(data)

    def requestReceived(self, *request_line: bytes) -> None:
        if not self.channel.refused:
            self.channel.wait_for(None)
            # Daphne would act on these by itself, before the guard has seen the request.
            self.requestHeaders.removeHeader(b"upgrade")
            self.requestHeaders.removeHeader(b"daphne-root-path")
            super().requestReceived(*request_line)

    def _require_within_cap(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            self.channel.refuse(BridgeError("too_large", "The body is over 1 MiB.", "Send less at a time.", status=413))

    def __repr__(self) -> str:
        return "<request>"  # Daphne logs this, and the stock one holds the path with its token.


class Channel(_HTTPChannel):  # type: ignore[misc]
    """One connection. It tells its port's `Connections` what it waits for."""

    requestFactory = Request
    maxHeaders = 100
    refused = False
    _screening: asyncio.TimerHandle | None = None

    def __init__(self, listener: "Listener") -> None:
        super().__init__()
        self.factory, self._connections = listener, listener.connections
        self.wait_for = partial(listener.connections.wait_for, self)

    def connectionMade(self) -> None:
        super().connectionMade()
        self._connections.add(self)

    def connectionLost(self, reason: Any) -> None:
        self._connections.remove(self)
        super().connectionLost(reason)

    def dataReceived(self, data: bytes) -> None:
        if self._connections.open.get(self) is Wait.NEXT_REQUEST:
            self.wait_for(Wait.HEADERS)
        if self.refused:
            return
        had_headers = self._connections.open.get(self) is Wait.BODY
        super().dataReceived(data)
        if had_headers:
            self._screen()

    def allHeadersReceived(self) -> None:
        self.wait_for(Wait.BODY)
        if self._waitingForTransport:  # It asks for more while it leaves earlier answers unread.
            self.drop()
        if self.length != 0:  # A small body is usually just behind, and then the request is judged only once.
            self._screening = asyncio.get_running_loop().call_later(SCREEN_AFTER_SECONDS, self._screen)
        super().allHeadersReceived()

    def allContentReceived(self) -> None:
        if self._screening:
            self._screening.cancel()
        super().allContentReceived()

    def requestDone(self, request: Request) -> None:
        self._connections.release(self)
        self.wait_for(Wait.NEXT_REQUEST)
        super().requestDone(request)

    def drop(self) -> None:
        self.refused = True
        self.transport.abortConnection()

    def refuse(self, error: BridgeError | DatabaseError) -> None:
        if self.refused:
            return
        self.refused = True
        self._connections.release(self)
        # Closing on unread data resets the connection and loses the answer, so the sender gets a moment to hang up.
        self.wait_for(Wait.HANG_UP)
        status, headers, body = guard.refusal(error)
        phrase = HTTPStatus(status).phrase.encode()
        self.writeHeaders(b"HTTP/1.1", b"%d" % status, phrase, [*headers, (b"connection", b"close")])
        self.transport.write(body)
        self.transport.loseWriteConnection()
        for request in self.requests:
            request.content = io.BytesIO()

    def _send100Continue(self) -> None:
        self._screen()
        if not self.refused:
            super()._send100Continue()

    def _screen(self) -> None:
        """Judge by its headers a request whose body is still to come. The application judges a whole one."""
        if self._connections.open.get(self) is not Wait.BODY or self.transport.disconnecting:
            return
        request = self.requests[-1]
        if not request.screened:
            request.screened = True
            try:
                request.sender = self.factory.screen(self._scope(request))
                if request.sender != TUNNEL:  # Or a few slow strangers would keep every OAuth app from signing in.
                    self._connections.take(self, request.sender)
            except (BridgeError, DatabaseError) as error:
                return self.refuse(error)
        self._connections.hold_body(self, request.sender, request.content.tell())

    def _scope(self, request: Request) -> Scope:
        peer, headers = self.getPeer(), request.requestHeaders.getAllRawHeaders()
        return {
            "method": self._command.decode("latin-1"),
            "path": unquote(self._path.partition(b"?")[0].decode("latin-1")),
            "headers": [(name.lower(), value) for name, values in headers if b"_" not in name for value in values],
            "client": [peer.host, peer.port],
        }


class Listener(_Port):  # type: ignore[misc]
    """A listening port, which is also the factory of its connections."""

    def __init__(
        self,
        server: "BridgeServer",
        address: Address,
        application: Application,
        screen: Callable[[Scope], Hashable],
        connections: Connections,
    ) -> None:
        factory: Any = ServerFactory()
        factory.buildProtocol = lambda _: Channel(self)
        super().__init__(address.port, factory, 1024, address.host, reactor)
        self.server, self.application, self.screen, self.connections = server, application, screen, connections
        try:
            self.startListening()
        except CannotListenError as error:
            raise error.socketError from None

    def doRead(self) -> None:
        self.numberAccepts = 4  # Each turn of the loop then reads what came, and frees what was closed to make room.
        super().doRead()

    def log(self, request: Request) -> None:
        """Keep no log of requests, whose paths may hold tokens."""

    async def close(self) -> None:
        if stopping := self.stopListening():
            await stopping.asFuture(asyncio.get_running_loop())
        self.hang_up()

    def hang_up(self) -> None:
        channel: Any
        for channel in list(self.connections.open):
            channel.transport.loseConnection()


class BridgeServer(daphne.server.Server):  # type: ignore[misc]
    def __init__(self, application: Application, port: int, on_ready: Callable[[int], None]) -> None:
        super().__init__(
            self._route, ["unused"], server_name="hermesbridge", request_buffer_size=MAX_BODY_BYTES + 1, verbosity=0
        )
        self.endpoints: list[str] = []  # Daphne insists on one, but each `Listener` listens by itself.
        self._on_ready = on_ready
        self._failure: BridgeError | None = None
        self._life: asyncio.Task[None] | None = None
        self._leaving = asyncio.Event()
        descriptors.raise_limit()
        try:
            address = Address("127.0.0.1", port)
            self._listeners = [Listener(self, address, application, guard.screen, Connections.of_main_port())]
        except OSError as error:
            remedy = f"End what holds it, or choose another with `{program.NAME} config set port NUMBER`."
            raise BridgeError("port_busy", f"Cannot listen on port {port} ({error.strerror}).", remedy) from None
        self._keepers = [PortKeeper(extra, self._open_extra) for extra in hooks.extra_ports]

    def serve(self) -> None:
        """Run until SIGINT, SIGTERM, SIGHUP or `stop`."""
        # Closing the terminal must not leave commands running. Under nohup the signal stays ignored.
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
        # What is loaded by now stays for good, and scanning it at each full collection would stall a call.
        gc.collect()
        gc.freeze()
        gc.set_threshold(5000)
        reactor.callWhenRunning(reactor.callLater, 0, lambda: asyncio.ensure_future(self._live()))
        self.run()
        if self._failure:
            raise self._failure

    def create_application(self, protocol: Any, scope: Scope) -> Any:
        listener = protocol.channel.factory
        scope["application"], scope["take_share"] = (
            listener.application,
            partial(listener.connections.take, protocol.channel),
        )
        return super().create_application(protocol, scope)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        await scope.pop("application")(scope, receive, send)

    def timeout_checker(self) -> None:
        reactor.callLater(1, self.timeout_checker)
        self._listeners = [listener for listener in self._listeners if listener.connected or listener.connections.open]
        for listener in self._listeners:
            listener.connections.close_overdue()

    def _open_extra(self, extra: ExtraPort, address: Address) -> Listener:
        self._listeners.append(Listener(self, address, extra.application, extra.screen, Connections.of_extra_port()))
        return self._listeners[-1]

    def kill_all_applications(self) -> Deferred[None]:
        """Replace Daphne's hook before shutdown, which fails on a connection whose request is half sent."""
        return Deferred.fromFuture(asyncio.ensure_future(self._end()))

    async def _live(self) -> None:
        self._life = asyncio.current_task()
        try:
            async with mcp.manager.run():
                supervisor.start()
                for keeper in self._keepers:
                    await keeper.adjust()
                    supervisor.spawn(keeper.follow_settings())
                self._on_ready(self._listeners[0].getHost().port)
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
        for keeper in self._keepers:
            keeper.retired = True
        for listener in self._listeners:
            listener.stopListening()
        requests = [d["application_instance"] for d in self.connections.values() if d.get("application_instance")]
        for request in requests:
            request.cancel()
        if requests:
            await asyncio.wait(requests, timeout=2)
        # Or a connection that was kept alive would bring in calls while their work is being ended.
        for listener in self._listeners:
            listener.hang_up()
        await supervisor.stop()
        self._leaving.set()
        if self._life:
            await self._life
