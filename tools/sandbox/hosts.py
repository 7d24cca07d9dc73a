"""Where a sandboxed command may connect: what `sandbox_hosts` lists, and what the owner can be asked about."""

import ipaddress
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol
from urllib.parse import urlsplit

import psutil

from hermesbridge import hermes
from hermesbridge.fields import lines
from hermesbridge.lib import network, tcp_sockets
from hermesbridge.lib.tcp_sockets import TcpTable
from hermesbridge.models import bridge_settings
from hermesbridge.storage import data_folder
from tools.models import workbench_settings
from tools.models.settings import host_and_port

USUAL_PORTS = (80, 443)
NEVER = "The sandbox never connects to the bridge or to Hermes."

_LOCALHOST = ("localhost", "127.0.0.1", "::1")

this_machine = TcpTable()


@dataclass(frozen=True)
class Host:
    name: str
    port: int
    remark: str = field(default="", compare=False)
    """What the owner should know of it, as a sentence."""

    def __str__(self) -> str:
        """Give the entry of `sandbox_hosts` that lists it."""
        entry = network.authority(self.name, self.port)
        return entry.removesuffix(f":{self.port}") if self.port in USUAL_PORTS else entry

    def is_listed(self) -> bool:
        names = _LOCALHOST if self.name in _LOCALHOST else (self.name,)
        for pattern, port in _entries():
            has_the_port = self.port in ([port] if port else USUAL_PORTS)
            if has_the_port and any(network.host_matches(name, pattern) for name in names):
                return True
        return False


@dataclass(frozen=True)
class Remote:
    """A repository elsewhere, which git reaches with the owner's credentials."""

    address: str
    pushes: bool

    def covers(self, other: "Remote") -> bool:
        """Whoever may push may fetch too. A host may redirect between an address with `.git` and one without."""
        is_the_same = self.address == other.address
        if self.address.startswith("http"):
            is_the_same = self.address.removesuffix(".git") == other.address.removesuffix(".git")
        return is_the_same and (self.pushes or not other.pushes)

    def __str__(self) -> str:
        return f"git {'push' if self.pushes else 'fetch'} {self.address}"


class Refused(Exception):
    """A connection is not made. The text says why, for the program that wanted it."""


class Guest(Protocol):
    """A running command, as its network knows it. The proxy's thread calls these."""

    workdir: str
    is_over: bool

    def sockets(self) -> set[int]:
        """Give the inodes of the sockets that its processes hold. It blocks."""

    def is_refused(self, wanted: Host) -> bool:
        """Tell whether it is settled that it may not connect."""

    async def require(self, wanted: Host | Remote, is_moot: Callable[[], bool] = bool) -> None:
        """Wait for the owner's yes, or raise `Refused`. A question goes once it `is_moot`."""

    def note(self, text: str) -> None:
        """Have its client told something."""


def _entries() -> list[tuple[str, int | None]]:
    return _parsed(workbench_settings().sandbox_hosts)


@lru_cache(maxsize=1)
def _parsed(setting: str) -> list[tuple[str, int | None]]:
    """The proxy consults the list for each piece of data that it passes on."""
    return list(filter(None, map(host_and_port, lines(setting))))


def listed_local_ports() -> set[int]:
    """List the ports on this machine that are listed. Programs call those directly, and not through a proxy."""
    local = [port for host, port in _entries() if network.is_loopback(host)]
    return {each for port in local for each in ([port] if port else USUAL_PORTS)}


def local_host_at(port: int) -> Host | None:
    """Give the listed address of this machine that has a port."""
    listed = (Host(name, port) for name, _ in _entries() if network.is_loopback(name))
    return next((host for host in listed if host.is_listed()), None)


def is_this_machine(address: str) -> bool:
    if network.is_loopback(address):
        return True
    with suppress(ValueError):
        own = (each.address.partition("%")[0] for card in psutil.net_if_addrs().values() for each in card)
        return ipaddress.ip_address(address).is_unspecified or address in own
    return False


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return parsed.is_global and not parsed.is_multicast and not is_this_machine(address)


def is_the_bridges(port: int) -> bool:
    server = data_folder.running_server()
    return bool(server and server.port == port)


def on_this_machine(address: str, port: int) -> Host:
    """Give a port of this machine as the owner is asked about it, or refuse the bridge's and Hermes's. It blocks."""
    inodes = {each.inode for each in this_machine.listeners() if each.port == port}
    holders = [pid for pid in psutil.pids() if inodes and inodes & tcp_sockets.held_by(pid)]
    if is_the_bridges(port) or os.getpid() in holders or port in _ports_of_hermes():
        raise Refused(NEVER)
    remark = "That is a port of this machine."
    for pid in holders:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if any(map(_names_hermes, process.cmdline()[:3])):
                raise Refused(NEVER)
            remark = f"That is a port of this machine, where {process.name()} listens."
    return Host("localhost" if address in _LOCALHOST else address, port, remark)


def _names_hermes(word: str) -> bool:
    return os.path.basename(word) == "hermes" or "hermes_cli" in word


def _ports_of_hermes() -> set[int]:
    """These count even if Hermes runs in a container, or not at all just now."""
    ports = set()
    with suppress(ValueError):
        ports.add(int(hermes.api_setting("port") or hermes.DEFAULT_API_PORT))
    with suppress(ValueError):
        ports.add(urlsplit(bridge_settings().hermes_api_url).port or 0)
    return ports
