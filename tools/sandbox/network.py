"""A sandbox's network. Each client's commands share a loopback, whose one way out is a proxy to `sandbox_hosts`.

A socket stays in the network that it was made in. So the bridge has sockets made there, and listens on them itself.
"""

import asyncio
import base64
import ipaddress
import logging
import os
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from urllib.parse import unquote, urlsplit

import psutil

from hermesbridge.fields import lines
from hermesbridge.lib import network
from hermesbridge.storage import data_folder
from tools.models import workbench_settings
from tools.models.settings import host_and_port
from tools.sandbox import spawn
from tools.sandbox.mounts import Bubblewrap

logger = logging.getLogger(__name__)

PROXY_PORT = 3128
MAX_CONNECTIONS = 128
"""One client's commands may have this many open at once."""
CONNECT_SECONDS = 30
USUAL_PORTS = (80, 443)

_REQUEST = re.compile(
    rb"(?:CONNECT (?P<tunnel>[!-~]+)|(?P<method>[A-Z]+) http://(?P<site>[^/?\s]++)(?P<path>\S*+))"
    rb" (?P<version>HTTP/1\.[01])"
)
_FOR_THIS_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"host")
HELPER_SECONDS = 20

_SEND = "import os, socket; kept = {}; socket.send_fds(socket.socket(fileno=0), [b'.'], [kept])"
_NAMESPACE, _SOCKET = "os.open('/proc/self/ns/net', os.O_RDONLY)", "socket.socket().detach()"


Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Loopback:
    def __init__(self, bubblewrap: Bubblewrap) -> None:
        self.namespace = new_namespace(bubblewrap)
        self.proxy = Proxy()

    def listen(self) -> None:
        """Serve the proxy, and each port of this machine that `sandbox_hosts` lists now."""
        wanted = {PROXY_PORT, *local_ports()}
        for port in self.proxy.ports() - wanted:
            self.proxy.close(port)
        for port in wanted - self.proxy.ports():
            listener = socket.socket(fileno=_fetch([], _SOCKET, self.namespace))
            try:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind(("127.0.0.1", port))
                listener.listen()
            except OSError as error:
                listener.close()
                logger.warning("Port %d of a sandbox's loopback cannot be served: %s.", port, error.strerror)
            else:
                self.proxy.serve(listener)

    def variables(self) -> dict[str, str]:
        """Give the variables that send programs through the proxy."""
        address = f"http://127.0.0.1:{PROXY_PORT}"
        names = {"http_proxy": address, "https_proxy": address, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
        return names | {name.upper(): value for name, value in names.items()}


_loopbacks: dict[int, Loopback] = {}
_lock = threading.Lock()


def loopback_of(client_id: int, bubblewrap: Bubblewrap) -> Loopback:
    """Give a client's loopback, which lasts as long as the server."""
    with _lock:
        if client_id not in _loopbacks:
            _loopbacks[client_id] = Loopback(bubblewrap)
        _loopbacks[client_id].listen()
        return _loopbacks[client_id]


def new_namespace(bubblewrap: Bubblewrap) -> int:
    """Make a network namespace, which lasts until the descriptor is closed."""
    # Each command makes a user namespace inside this one, so that must stay possible.
    flags = [flag for flag in bubblewrap.flags if flag != "--disable-userns"]
    return _fetch([bubblewrap.program, *flags, "--unshare-net", "--ro-bind", "/", "/", "--"], _NAMESPACE, None)


def _fetch(wrapper: list[str], what: str, namespace: int | None) -> int:
    """Have a short-lived process open something and send its descriptor. An OSError holds what it said instead."""
    words = [*wrapper, sys.executable, "-I", "-S", "-c", _SEND.format(what)]
    kept = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    orders = spawn.SpawnSpec(words, "/", kept, False, None, True, loopback=namespace)
    ours, its = socket.socketpair()
    with ours:
        with its, spawn.start(orders, its.fileno(), subprocess.PIPE) as helper:
            try:
                said = helper.communicate(timeout=HELPER_SECONDS)[0].decode(errors="replace").strip()
            except subprocess.TimeoutExpired:
                helper.kill()
                said = "it did not answer"
        ours.settimeout(1)
        descriptors = socket.recv_fds(ours, 1, 1)[1]
        if not descriptors:
            raise OSError(0, said or "it ended at once")
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]


@dataclass
class RefusedConnection(Exception):
    host: str
    port: int
    needs: str
    """This entry of `sandbox_hosts` would allow it. It is empty where none can."""
    at: float


def _entries() -> list[tuple[str, int | None]]:
    return list(filter(None, map(host_and_port, lines(workbench_settings().sandbox_hosts))))


def local_ports() -> set[int]:
    """List the ports on this machine that are listed. Programs call those directly, and not through a proxy."""
    local = [port for host, port in _entries() if network.is_loopback(host)]
    return {each for port in local for each in ([port] if port else USUAL_PORTS)}


def _is_listed(host: str, port: int) -> bool:
    return any(name == host and port in ([given] if given else USUAL_PORTS) for name, given in _entries())


def _entry(host: str, port: int) -> str:
    """Give the entry of `sandbox_hosts` that would list a host's port."""
    entry = network.authority(host, port)
    return entry.removesuffix(f":{port}") if port in USUAL_PORTS else entry


def _is_this_machine(address: str) -> bool:
    own = (each.address.partition("%")[0] for card in psutil.net_if_addrs().values() for each in card)
    return network.is_loopback(address) or ipaddress.ip_address(address).is_unspecified or address in own


def require_allowed(host: str, address: str, port: int) -> None:
    """Refuse an address that a listed name leads to, if it is private and not listed itself."""
    parsed = ipaddress.ip_address(address.partition("%")[0])
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    is_here = _is_this_machine(str(parsed))
    server = data_folder.running_server() if is_here else None
    if server and server.port == port:
        raise RefusedConnection(host, port, "", time.monotonic())
    is_public = parsed.is_global and not parsed.is_multicast and not is_here
    is_listed = _is_listed(str(parsed), port)
    if parsed.is_loopback and _is_listed("localhost", port):
        is_listed = True
    if not is_public and not is_listed:
        raise RefusedConnection(host, port, _entry(str(parsed), port), time.monotonic())


async def _connect(host: str, port: int) -> Stream:
    """Connect to the very address that was checked, so that a second lookup cannot lead elsewhere."""
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    failure: Exception = OSError("It has no address.")
    for address in dict.fromkeys(str(each[4][0]) for each in found):
        try:
            require_allowed(host, address, port)
            async with asyncio.timeout(CONNECT_SECONDS / 3):
                return await asyncio.open_connection(address, port)
        except (RefusedConnection, OSError) as error:
            failure = error
    raise failure


async def _through_owners_proxy(host: str, port: int, scheme: str) -> Stream | None:
    """Open a tunnel through the proxy that the server's environment names for this host, if it names one."""
    url = urllib.request.getproxies().get(scheme)
    if not url or network.is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    parts, target = urlsplit(url if "://" in url else f"http://{url}"), network.authority(host, port)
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


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Give a loop on a thread of its own, so that a large download does not hold up the server's."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="proxy", daemon=True).start()
    return loop


class Proxy:
    """Serves one client's loopback, and remembers what it refused lately."""

    def __init__(self) -> None:
        self.refusals: deque[RefusedConnection] = deque(maxlen=64)
        self._servers: dict[int, asyncio.Server] = {}
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    def ports(self) -> set[int]:
        return set(self._servers)

    def serve(self, listener: socket.socket) -> None:
        """Serve the proxy on `PROXY_PORT`. Any other port leads to the same port of this machine."""
        port = listener.getsockname()[1]
        starting = asyncio.start_server(partial(self._answer, port), sock=listener)
        self._servers[port] = asyncio.run_coroutine_threadsafe(starting, _loop()).result()

    def close(self, port: int) -> None:
        _loop().call_soon_threadsafe(self._servers.pop(port).close)

    async def _answer(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if self._slots.locked():
                raise OSError(f"The sandbox has {MAX_CONNECTIONS} connections open, which is the most.")
            async with self._slots:
                async with asyncio.timeout(CONNECT_SECONDS):
                    host, port, far = await (_open((reader, writer)) if port == PROXY_PORT else _open_local(port))
                await _relay((reader, writer), far, host, port)
        except RefusedConnection as refusal:
            self.refusals.append(refusal)
            _say(writer, "403 Forbidden", f"{network.authority(refusal.host, refusal.port)} is not in sandbox_hosts.")
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            _say(writer, "400 Bad Request", "The sandbox's proxy takes CONNECT, or a request for a full http:// URL.")
        except OSError as error:
            _say(writer, "502 Bad Gateway", f"The sandbox's proxy could not connect: {str(error) or 'it timed out'}")
        finally:
            writer.close()


def _say(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)


async def _open_local(port: int) -> tuple[str, int, Stream]:
    for host, _ in _entries():
        if network.is_loopback(host) and _is_listed(host, port):
            return host, port, await _connect(host, port)
    raise RefusedConnection("127.0.0.1", port, f"127.0.0.1:{port}", time.monotonic())


async def _open(near: Stream) -> tuple[str, int, Stream]:
    """Read a request's head, and open the connection that it asks for."""
    first, *headers = (await near[0].readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
    request = _REQUEST.fullmatch(first)
    if not request:
        raise ValueError(first)
    target = host_and_port((request["tunnel"] or request["site"]).decode("ascii"))
    if not target:
        raise ValueError(first)
    scheme, usual_port = ("https", 443) if request["tunnel"] else ("http", 80)
    host, port = target[0], target[1] or usual_port
    if not _is_listed(host, port):
        raise RefusedConnection(host, port, _entry(host, port), time.monotonic())
    far = await _through_owners_proxy(host, port, scheme) or await _connect(host, port)
    if request["tunnel"]:
        near[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    else:
        first = b"%s /%s %s" % (request["method"], request["path"].removeprefix(b"/"), request["version"])
        kept = [line for line in headers if line.partition(b":")[0].lower() not in _FOR_THIS_HOP]
        # A second request on this connection could be meant for another host.
        far[1].write(b"\r\n".join([first, b"Host: " + request["site"], b"Connection: close", *kept, b"", b""]))
    return host, port, far


async def _relay(near: Stream, far: Stream, host: str, port: int) -> None:
    async def pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while (data := await source.read(256 * 1024)) and _is_listed(host, port):
                sink.write(data)
                await sink.drain()
            sink.write_eof()

    sending = asyncio.create_task(pour(near[0], far[1]))
    receiving = asyncio.create_task(pour(far[0], near[1]))
    try:
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
        # The command may have closed only its sending half, or it may be gone while the host stays silent.
        await asyncio.wait([receiving], timeout=CONNECT_SECONDS)
    finally:
        sending.cancel()
        receiving.cancel()
        far[1].close()
