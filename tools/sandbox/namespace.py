"""A network namespace, and sockets in it.

A socket stays in the network that it was made in. So a small process there makes them, and the bridge uses them.
"""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from tools.sandbox import spawn
from tools.sandbox.mounts import Bubblewrap

HELPER_SECONDS = 20
IDLE_SECONDS = 60
"""The process that makes sockets ends after this long without an order."""

_SEND_THE_NAMESPACE = """
import os, socket
socket.send_fds(socket.socket(fileno=0), [b"."], [os.open("/proc/self/ns/net", os.O_RDONLY)])
"""
_SEND_SOCKETS = f"""
import _socket, select, sys
bridge = _socket.socket(fileno=0)
while select.select([0], [], [], {IDLE_SECONDS})[0] and (order := bridge.recv(3)):
    try:
        made = _socket.socket(*order)
    except OSError:
        bridge.send(b"!")
        continue
    bridge.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, made.fileno().to_bytes(4, sys.byteorder))])
    made.close()
"""


def new_namespace(bubblewrap: Bubblewrap) -> int:
    """Make a network namespace, which lasts until the descriptor is closed. An OSError holds what went wrong."""
    # Each command makes a user namespace inside this one, so that must stay possible.
    flags = [flag for flag in bubblewrap.flags if flag != "--disable-userns"]
    wrapper = [bubblewrap.program, *flags, "--unshare-net", "--ro-bind", "/", "/", "--"]
    helper, channel = _start(wrapper, _SEND_THE_NAMESPACE, None, subprocess.PIPE)
    with helper, channel:
        try:
            said = helper.communicate(timeout=HELPER_SECONDS)[0].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            helper.kill()
            said = "it did not answer"
        channel.settimeout(1)
        descriptors = socket.recv_fds(channel, 1, 1)[1]
    if not descriptors:
        raise OSError(0, said or "it ended at once")
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]


class SocketMaker:
    """Its methods block, and any thread may call them."""

    def __init__(self, namespace: int) -> None:
        self._namespace, self._lock = namespace, threading.Lock()
        self._channel: socket.socket | None = None

    def new(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        order = bytes([family, kind, protocol])
        with self._lock:
            said, descriptors = self._ask(order)
            if not said:
                self._start_anew()
                said, descriptors = self._ask(order)
        if not descriptors:
            raise OSError(0, "the sandbox's network gave no socket")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def for_address(self, address: str) -> socket.socket:
        return self.new(socket.AF_INET6 if ":" in address else socket.AF_INET)

    def listener(self, address: str, port: int) -> socket.socket:
        made = self.for_address(address)
        try:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.bind((address, port))
            made.listen()
        except OSError:
            made.close()
            raise
        return made

    def _ask(self, order: bytes) -> tuple[bytes, list[int]]:
        if self._channel:
            with suppress(OSError):
                self._channel.send(order)
                return socket.recv_fds(self._channel, 1, 1)[:2]
        return b"", []

    def _start_anew(self) -> None:
        if self._channel:
            self._channel.close()
        helper, self._channel = _start([], _SEND_SOCKETS, self._namespace, subprocess.DEVNULL)
        self._channel.settimeout(HELPER_SECONDS)
        threading.Thread(target=helper.wait, name="sockets", daemon=True).start()


def _start(
    wrapper: list[str], code: str, namespace: int | None, output: int
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    kept = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    words = [*wrapper, sys.executable, "-I", "-S", "-c", code]
    ours, its = socket.socketpair()
    with its:
        orders = spawn.SpawnSpec(words, "/", kept, False, None, True, loopback=namespace)
        return spawn.start(orders, its.fileno(), output), ours
