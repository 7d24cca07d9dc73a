"""The TCP sockets of a network, as Linux tells them over netlink. That is far quicker than /proc/net/tcp."""

import ipaddress
import os
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

NETLINK = (16, int(socket.SOCK_DGRAM), 4)
"""The family, type and protocol of the socket that a `TcpTable` asks through."""

_DUMP_BY_FAMILY = struct.pack("=IHHII", 72, 20, 0x301, 0, 0)
_LISTENING, _CONNECTED = 1 << 10, 1 << 1 | 1 << 4 | 1 << 5
_HEADER = struct.Struct("=IH10x")
_ERROR, _DONE = 2, 3


class TcpSocket(NamedTuple):
    address: str
    port: int
    inode: int

    def answers_at(self, address: str) -> bool:
        """Tell whether a listener takes the connections to an address of its own machine."""
        if self.address == "0.0.0.0":
            return ":" not in address
        return self.address in (address, "::")


class TcpTable:
    """It tells of the network in which its socket was made, by default this process's. Any thread may ask."""

    def __init__(self, netlink: socket.socket | None = None) -> None:
        self._netlink, self._lock = netlink, threading.Lock()

    def listeners(self) -> list[TcpSocket]:
        return self._list(_LISTENING)

    def listener_at(self, address: str, port: int) -> TcpSocket | None:
        return next((each for each in self.listeners() if each.port == port and each.answers_at(address)), None)

    def connected(self) -> list[TcpSocket]:
        return self._list(_CONNECTED)

    def _list(self, states: int) -> list[TcpSocket]:
        found: list[TcpSocket] = []
        with self._lock, suppress(OSError):  # Only Linux has it, and not every build of that.
            self._netlink = self._netlink or socket.socket(*NETLINK)
            for family in (socket.AF_INET, socket.AF_INET6):
                self._netlink.send(_DUMP_BY_FAMILY + struct.pack("=BB2xI48x", family, socket.IPPROTO_TCP, states))
                found += _answers(self._netlink, family)
        return found


def _answers(netlink: socket.socket, family: int) -> Iterator[TcpSocket]:
    while True:
        data, start = netlink.recv(65536), 0
        while start < len(data):
            length, kind = _HEADER.unpack_from(data, start)
            if kind in (_ERROR, _DONE):
                return
            body = data[start + _HEADER.size : start + length]
            address = plain_address(body[8:12] if family == socket.AF_INET else body[8:24])
            yield TcpSocket(address, int.from_bytes(body[4:6]), struct.unpack_from("=I", body, 68)[0])
            start += (length + 3) & ~3


def plain_address(given: bytes | str) -> str:
    """Write an IP address in its usual form. One of version 4 that is dressed as version 6 is undressed."""
    address = ipaddress.ip_address(given)
    return str(getattr(address, "ipv4_mapped", None) or address)


def held_by(pid: int) -> set[int]:
    """Give the inodes of a process's sockets."""
    inodes = set()
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with suppress(OSError):
                kind, _, number = os.readlink(link.path).partition(":[")
                if kind == "socket":
                    inodes.add(int(number.rstrip("]")))
    return inodes
