"""The ports on which a command listens, each offered to the owner's browser under a link of its own.

The link has a name under `.localhost`, to which the browser sends no cookie of the admin's, and the relay answers to no
other name. Its port is a spare one, so that the usual port stays free for the owner's own server.
"""

import asyncio
import logging
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from hermesbridge.lib import network
from hermesbridge.lib.tcp_sockets import TcpSocket
from tools.sandbox import hosts, streams
from tools.sandbox.network import Loopback
from tools.sandbox.streams import RequestHead, Stream

logger = logging.getLogger(__name__)

MAX_PORTS = 8
"""One command has links to at most this many."""
MAX_CONNECTIONS = 256
MAX_REMEMBERED = 1000

_earlier_ports: dict[tuple[str, int], int] = {}
"""A server that is started again gets its link back, so the owner's tab goes on working."""


class DevServers:
    """One command's. Its methods block."""

    def __init__(self, loopback: Loopback | None, label: str, sockets: Callable[[], set[int]]) -> None:
        """With no `loopback`, it has this machine's network. `sockets` gives the inodes of those that it holds."""
        self.urls: dict[int, str] = {}
        """Each port has its link."""
        self._loopback, self._sockets = loopback, sockets
        self._name = f"{re.sub(r'[^a-z0-9]+', '-', label.lower())[:60].strip('-') or 'server'}.localhost"
        self._is_own: dict[int, bool] = {}
        self._relays: dict[int, Relay] = {}
        self._lock, self._is_closed = threading.Lock(), False

    def look(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            try:
                self._offer(self._listeners())
            except OSError as error:
                logger.warning("A command's port could not be offered to the browser: %s", error)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._offer({})

    def _listeners(self) -> dict[int, TcpSocket]:
        every = (self._loopback.table if self._loopback else hosts.this_machine).listeners()
        is_new = any(each.inode not in self._is_own for each in every)
        held = self._sockets() if is_new else set()
        self._is_own = {each.inode: self._is_own.get(each.inode, each.inode in held) for each in every}
        own = {each.port: each for each in every if self._is_own[each.inode]}
        return {port: own[port] for port in sorted(own)[:MAX_PORTS]}

    def _offer(self, listeners: dict[int, TcpSocket]) -> None:
        for port in self._relays.keys() - listeners.keys():
            streams.run(self._relays.pop(port).close())
        urls = {}
        for port, listener in listeners.items():
            outer_port = port
            if self._loopback:
                if port not in self._relays:
                    self._relays[port] = Relay(self._loopback, self._name, listener)
                self._relays[port].target, outer_port = listener, self._relays[port].port
            urls[port] = f"http://{self._name}:{outer_port}/"
        self.urls = urls


class Relay:
    """Leads a port of this machine's loopback to one in a sandbox."""

    def __init__(self, loopback: Loopback, name: str, target: TcpSocket) -> None:
        self.target, self._loopback, self._name = target, loopback, name
        try:
            listener = socket.create_server(("127.0.0.1", _earlier_ports.get((name, target.port), 0)))
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0))
        if len(_earlier_ports) >= MAX_REMEMBERED:
            _earlier_ports.clear()
        self.port = _earlier_ports[name, target.port] = listener.getsockname()[1]
        self._browsers: set[asyncio.StreamWriter] = set()
        self._server = streams.run(asyncio.start_server(self._answer, sock=listener))

    async def close(self) -> None:
        self._server.close()
        for writer in self._browsers:
            writer.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._browsers.add(writer)
        try:
            if len(self._browsers) <= MAX_CONNECTIONS:
                with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                    await self._lead((reader, writer))
        finally:
            self._browsers.discard(writer)
            writer.close()

    async def _lead(self, near: Stream) -> None:
        """A browser keeps a connection to one name, so its first request tells for all."""
        head, site = await RequestHead.read(near[0]), f"{self._name}:{self.port}"
        if [value.lower() for value in head.values_of(b"host")] != [site.encode()]:
            streams.say(near[1], "421 Misdirected Request", "Open this server by the link that the bridge gives.")
            return
        try:
            far = await self._connect()
        except OSError:
            streams.say(near[1], "502 Bad Gateway", "The command's server does not answer.")
            return
        far[1].write(head.as_bytes())
        await streams.relay(near, far)

    async def _connect(self) -> Stream:
        address = network.address_to_call(self.target.address)
        inside = await asyncio.to_thread(self._loopback.sockets.for_address, address)
        try:
            inside.setblocking(False)
            async with asyncio.timeout(streams.CONNECT_SECONDS):
                await streams.loop().sock_connect(inside, (address, self.target.port))
        except BaseException:
            inside.close()
            raise
        return await asyncio.open_connection(sock=inside)
