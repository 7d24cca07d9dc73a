"""Opening a connection for a sandboxed command, to a host that is listed or that the owner says yes to."""

import asyncio
import base64
import re
import socket
import urllib.request
from collections.abc import Awaitable, Callable
from urllib.parse import unquote, urlsplit

from hermesbridge.lib import network, tcp_sockets
from tools.sandbox import hosts
from tools.sandbox.hosts import Host, Refused
from tools.sandbox.streams import CONNECT_SECONDS, Stream

Ask = Callable[[Host], Awaitable[None]]
"""Waits for a yes to a host that is not listed, or raises `Refused`."""


async def connect(host: Host, scheme: str, ask: Ask) -> Stream:
    """No name is looked up before it is allowed, since the lookup itself could carry data out."""
    if not host.is_listed():
        is_here = hosts.is_this_machine(host.name)
        await ask(await asyncio.to_thread(hosts.on_this_machine, host.name, host.port) if is_here else host)
    async with asyncio.timeout(CONNECT_SECONDS):
        if stream := await _through_owners_proxy(host, scheme):
            return stream
        found = await asyncio.get_running_loop().getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
    addresses = dict.fromkeys(tcp_sockets.plain_address(str(each[4][0]).partition("%")[0]) for each in found)
    failure: Exception = OSError("It has no address.")
    for address in sorted(addresses, key=lambda each: not _is_open(host, each)):
        if not _is_open(host, address):
            if any(_is_open(host, each) for each in addresses):
                break
            await _ask_about_a_private_address(host, address, ask)
        try:
            return await to_address(address, host.port)
        except OSError as error:
            failure = error
    raise failure


async def to_address(address: str, port: int) -> Stream:
    """Connect to the very address that was checked, so that a second lookup cannot lead elsewhere."""
    if hosts.is_this_machine(address) and hosts.is_the_bridges(port):
        raise Refused(hosts.NEVER)
    async with asyncio.timeout(CONNECT_SECONDS / 3):
        return await asyncio.open_connection(address, port)


def _is_open(host: Host, address: str) -> bool:
    """A name that is allowed must not open the owner's own network."""
    if host.name == address or (host.name == "localhost" and network.is_loopback(address)):
        return True
    return hosts.is_public(address) or Host(address, host.port).is_listed()


async def _ask_about_a_private_address(host: Host, address: str, ask: Ask) -> None:
    private = Host(address, host.port, "That is an address in your own network.")
    if hosts.is_this_machine(address):
        private = await asyncio.to_thread(hosts.on_this_machine, address, host.port)
    await ask(Host(private.name, private.port, f"{private.remark} {host.name} leads there."))


async def _through_owners_proxy(host: Host, scheme: str) -> Stream | None:
    """Open a tunnel through the proxy that the server's environment names for this host, if it names one."""
    url = urllib.request.getproxies().get(scheme)
    if not url or network.is_loopback(host.name) or urllib.request.proxy_bypass(host.name):
        return None
    parts, target = urlsplit(url if "://" in url else f"http://{url}"), network.authority(host.name, host.port)
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if parts.username:
        secret = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        head += f"Proxy-Authorization: Basic {secret}\r\n"
    reader, writer = await asyncio.open_connection(parts.hostname, parts.port or 80)
    try:
        writer.write(f"{head}\r\n".encode())
        if not re.match(rb"HTTP/1\.[01] 2", await reader.readuntil(b"\r\n\r\n")):
            raise OSError("The owner's own proxy refused it.")
    except BaseException:
        writer.close()
        raise
    return reader, writer
