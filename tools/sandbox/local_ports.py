"""A port of this machine appears in a sandbox's loopback only while a command connects to it.

The command's witness tells of such a connect, and holds it until the bridge listens there. To listen for longer would
keep the client's own servers from that port.
"""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from functools import partial

from hermesbridge.lib import tcp_sockets
from hermesbridge.lib.tcp_sockets import TcpTable
from tools.sandbox import hosts, streams
from tools.sandbox.hosts import Guest, Host, Refused
from tools.sandbox.namespace import SocketMaker
from tools.sandbox.proxy import Proxy

logger = logging.getLogger(__name__)

ARRIVAL_SECONDS = 5
"""A connect that has not arrived by then has failed in some other way."""


class _Opening:
    """A listener, and the commands whose connects are on their way to it."""

    def __init__(self, listener: socket.socket, host: Host) -> None:
        self.listener, self.host = listener, host
        self.expected: list[Guest] = []


class LocalPorts:
    """One loopback's."""

    def __init__(self, sockets: SocketMaker, table: TcpTable, proxy: Proxy) -> None:
        self._sockets, self._table, self._proxy = sockets, table, proxy
        self._openings: dict[tuple[str, int], _Opening] = {}
        self._known: dict[tuple[str, int, int], Host] = {}
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def serve(self, channel: socket.socket, guest: Guest) -> None:
        """Answer a witness until it has gone. Any thread may call this."""
        channel.setblocking(False)
        streams.loop().call_soon_threadsafe(lambda: self._keep(asyncio.create_task(self._serve(channel, guest))))

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, channel: socket.socket, guest: Guest) -> None:
        with channel, suppress(ConnectionError):
            while message := await streams.loop().sock_recv(channel, 100):
                address, port, inode = message.decode().split()
                try:
                    async with self._lock:
                        await self._expect(guest, address, int(port), int(inode))
                except Refused as refusal:
                    guest.note(str(refusal))
                except OSError as error:
                    logger.info("Port %s of a sandbox's loopback cannot be served: %s.", port, error.strerror)
                channel.send(message)

    async def _expect(self, guest: Guest, address: str, port: int, inode: int) -> None:
        """`inode` is that of the listener on this machine."""
        if (address, port) not in self._openings and self._table.listener_at(address, port):
            return
        host = Host(address, port)
        if not host.is_listed():
            if (address, port, inode) not in self._known:  # A program that connects once mostly does so again.
                self._known = {(address, port, inode): await asyncio.to_thread(hosts.on_this_machine, address, port)}
            host = self._known[address, port, inode]
            if guest.is_refused(host):
                return
        if (address, port) not in self._openings:
            opening = _Opening(await asyncio.to_thread(self._sockets.listener, address, port), host)
            self._openings[address, port] = opening
            self._keep(asyncio.create_task(self._accept(address, opening)))
        self._openings[address, port].expected.append(guest)

    async def _accept(self, address: str, opening: _Opening) -> None:
        opening.listener.setblocking(False)
        with opening.listener, suppress(OSError):
            try:
                while opening.expected:
                    async with asyncio.timeout(ARRIVAL_SECONDS):
                        connection, _ = await streams.loop().sock_accept(opening.listener)
                    leading = self._lead(connection, opening.expected.pop(0), address, opening.host)
                    self._keep(asyncio.create_task(leading))
            finally:
                del self._openings[address, opening.host.port]

    async def _lead(self, connection: socket.socket, guest: Guest, address: str, host: Host) -> None:
        near = await asyncio.open_connection(sock=connection)
        has_its_own = partial(self._has_a_server, address, host.port)
        await self._proxy.answer_at_a_local_port(near, guest, address, host, has_its_own)

    def _has_a_server(self, address: str, port: int) -> bool:
        """A command that waits for its own server to start may have come too early, and met the owner's."""
        listener = self._table.listener_at(address, port)
        return listener is not None and listener.inode not in tcp_sockets.held_by(os.getpid())
