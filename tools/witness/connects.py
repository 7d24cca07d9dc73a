"""A command's connect to a port on which the owner's machine listens. The server hears of it before it goes on."""

import ipaddress
import os
import select
import socket
import sys
import time
from contextlib import suppress

from hermesbridge.lib import network, tcp_sockets
from tools.witness.listener import Call, Listener

ANSWER_SECONDS = 20

_ADDRESSES = {int(socket.AF_INET): slice(4, 8), int(socket.AF_INET6): slice(8, 24)}


class Connects:
    def __init__(self, listener: Listener, server: socket.socket) -> None:
        self._listener, self._server = listener, server
        self._this_machine = tcp_sockets.TcpTable()

    def prepare_for(self, call: Call) -> None:
        """Nothing depends on this for safety: with no listener in the sandbox, the call fails."""
        with suppress(OSError, ValueError):
            given = self._listener.read(call, call.arguments[1], min(call.arguments[2], 28))
            part = _ADDRESSES.get(int.from_bytes(given[:2], sys.byteorder))
            if part is None:
                return
            address, port = tcp_sockets.plain_address(given[part]), int.from_bytes(given[2:4])
            address = network.address_to_call(address)
            if not ipaddress.ip_address(address).is_loopback:
                return
            found = self._this_machine.listener_at(address, port)
            if found and _is_of_tcp(call):
                self._announce(f"{address} {port} {found.inode}".encode())

    def _announce(self, message: bytes) -> None:
        self._server.send(message)
        deadline = time.monotonic() + ANSWER_SECONDS
        while time.monotonic() < deadline:
            ready = select.select([self._server, self._listener.descriptor], [], [], ANSWER_SECONDS)[0]
            if self._server in ready and self._server.recv(100) in (message, b""):
                return
            self._listener.receive_all()


def _is_of_tcp(call: Call) -> bool:
    """To sort a name's addresses, the C library connects to each by UDP, as for a server that is about to listen."""
    return os.getxattr(f"/proc/{call.thread}/fd/{call.arguments[0]}", "system.sockprotoname").startswith(b"TCP")
