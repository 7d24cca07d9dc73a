"""A sandbox's network. Each client's commands share a loopback, whose only ways out are served by the bridge."""

import asyncio
import logging
import threading
from functools import cached_property, partial

from hermesbridge.lib import tcp_sockets
from hermesbridge.lib.tcp_sockets import TcpTable
from tools.sandbox import hosts, namespace, proxy, streams
from tools.sandbox.hosts import Guest
from tools.sandbox.local_ports import LocalPorts
from tools.sandbox.mounts import Bubblewrap

logger = logging.getLogger(__name__)

PROXY_PORT = 3128

_PATIENCE = {"PIP_TIMEOUT": "60", "CARGO_HTTP_TIMEOUT": "120", "UV_HTTP_CONNECT_TIMEOUT": "120"}
"""These installers would give up on a connection long before the owner's time to answer is over."""


class Loopback:
    def __init__(self, bubblewrap: Bubblewrap) -> None:
        self.namespace = namespace.new_namespace(bubblewrap)
        self.sockets = namespace.SocketMaker(self.namespace)
        self.guests: set[Guest] = set()
        """The commands that run in it."""
        self._proxy = proxy.Proxy(self._guest_at)
        self._servers: dict[int, asyncio.Server] = {}

    @cached_property
    def table(self) -> TcpTable:
        return TcpTable(self.sockets.new(*tcp_sockets.NETLINK))

    @cached_property
    def local_ports(self) -> LocalPorts:
        return LocalPorts(self.sockets, self.table, self._proxy)

    def listen(self, *, has_a_witness: bool) -> None:
        """Serve the proxy. With no witness to tell of connects, also each port of this machine that is listed now."""
        wanted = {PROXY_PORT} if has_a_witness else {PROXY_PORT, *hosts.listed_local_ports()}
        for port in self._servers.keys() - wanted:
            streams.loop().call_soon_threadsafe(self._servers.pop(port).close)
        for port in wanted - self._servers.keys():
            try:
                listener = self.sockets.listener("127.0.0.1", port)
            except OSError as error:
                logger.warning("Port %d of a sandbox's loopback cannot be served: %s.", port, error.strerror)
                continue
            answer = self._proxy.answer if port == PROXY_PORT else partial(self._proxy.answer_at_a_listed_port, port)
            self._servers[port] = streams.run(asyncio.start_server(answer, sock=listener))

    def _guest_at(self, port: int) -> Guest | None:
        """Find the command whose connection comes from a port. It blocks."""
        guests = self.guests.copy()
        if len(guests) == 1:
            return guests.pop()
        inodes = {each.inode for each in self.table.connected() if each.port == port}
        return next((guest for guest in guests if inodes & guest.sockets()), None)


def through_the_proxy(variables: dict[str, str]) -> dict[str, str]:
    """Change a command's variables so that its programs use the proxy."""
    address = f"http://127.0.0.1:{PROXY_PORT}"
    names = {"http_proxy": address, "https_proxy": address, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
    names |= {name.upper(): value for name, value in names.items()}
    # Java and Yarn heed none of those.
    java = " ".join(f"-D{each}.proxyHost=127.0.0.1 -D{each}.proxyPort={PROXY_PORT}" for each in ("http", "https"))
    java += " -Daether.connector.http.useSystemProperties=true"
    names |= {name: f"{variables[name]} {java}" for name in ("MAVEN_OPTS", "GRADLE_OPTS")}
    names |= {"YARN_HTTP_PROXY": address, "YARN_HTTPS_PROXY": address}
    return {name: value for name, value in variables.items() if name.lower() != "all_proxy"} | names | _PATIENCE


_loopbacks: dict[int, Loopback] = {}
_lock = threading.Lock()


def loopback_of(client_id: int, bubblewrap: Bubblewrap, *, has_a_witness: bool) -> Loopback:
    """Give a client's loopback, which lasts as long as the server."""
    with _lock:
        if client_id not in _loopbacks:
            _loopbacks[client_id] = Loopback(bubblewrap)
        _loopbacks[client_id].listen(has_a_witness=has_a_witness)
        return _loopbacks[client_id]
