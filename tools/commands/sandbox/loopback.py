"""Each client's commands share a network of their own, which has a loopback and nothing else.

A socket stays in the network that it was made in. So the bridge has sockets made there, and listens on them itself.
"""

import logging
import os
import socket
import subprocess
import sys
import threading

from tools.commands import child
from tools.commands.sandbox import proxy
from tools.commands.sandbox.bubblewrap import Bubblewrap

logger = logging.getLogger(__name__)

HELPER_SECONDS = 20

_SEND = "import os, socket; kept = {}; socket.send_fds(socket.socket(fileno=0), [b'.'], [kept])"
_NAMESPACE, _SOCKET = "os.open('/proc/self/ns/net', os.O_RDONLY)", "socket.socket().detach()"


class Loopback:
    def __init__(self, bubblewrap: Bubblewrap) -> None:
        self.namespace = new_namespace(bubblewrap)
        self.proxy = proxy.Proxy()

    def listen(self) -> None:
        """Serve the proxy, and each port of this machine that `sandbox_hosts` lists now."""
        wanted = {proxy.PORT, *proxy.local_ports()}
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
        address = f"http://127.0.0.1:{proxy.PORT}"
        names = {"http_proxy": address, "https_proxy": address, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
        return names | {name.upper(): value for name, value in names.items()}


_loopbacks: dict[int, Loopback] = {}
_lock = threading.Lock()


def of(client_id: int, bubblewrap: Bubblewrap) -> Loopback:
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
    orders = child.SpawnSpec(words, "/", kept, False, None, True, loopback=namespace)
    ours, its = socket.socketpair()
    with ours:
        with its, child.spawn(orders, its.fileno(), subprocess.PIPE) as helper:
            try:
                said = helper.communicate(timeout=HELPER_SECONDS)[0].decode(errors="replace").strip()
            except subprocess.TimeoutExpired:
                helper.kill()
                said = "it did not answer"
        ours.settimeout(1)
        if not (descriptors := socket.recv_fds(ours, 1, 1)[1]):
            raise OSError(0, said or "it ended at once")
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]
