"""The proxy in a sandbox's loopback. A connection to a host that is not listed waits in it for the owner's answer."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from tools.models.settings import host_and_port
from tools.sandbox import git_shim, git_transport, hosts, outbound, streams
from tools.sandbox.hosts import Guest, Host, Refused, Remote
from tools.sandbox.streams import RequestHead, Stream

MAX_CONNECTIONS = 128
"""One client's commands may have this many open at once."""
MAX_WAITING = 64
"""Of those, this many may wait for the owner."""
LOOK_SECONDS = 0.25

_REQUEST = re.compile(
    rb"(?:CONNECT (?P<tunnel>[!-~]+)|(?P<method>[A-Z]+) http://(?P<site>[^/?\s]++)(?P<path>\S*+))"
    rb" (?P<version>HTTP/1\.[01])"
)
_FOR_THIS_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"host")


class Proxy:
    """Serves one client's loopback."""

    def __init__(self, guest_at: Callable[[int], Guest | None]) -> None:
        self._guest_at = guest_at
        self._open = self._waiting = 0

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        near = reader, writer
        async with self._serving(near, speaks_http=True):
            self._require_room()
            head = await RequestHead.read(reader)
            request = _REQUEST.fullmatch(head.line)
            target = request and host_and_port((request["tunnel"] or request["site"]).decode("ascii"))
            if not request or not target or "*" in target[0]:
                raise ValueError(head.line)
            if target[0] == git_shim.SITE and not request["tunnel"]:
                guest = await self._guest_of(near)
                transport = git_transport.Transport(near, guest, partial(self.hold, near, guest))
                await transport.serve(request["method"].decode(), request["path"].decode("ascii"), head)
            else:
                await self._forward(near, request, head, Host(target[0], target[1] or _usual_port(request)))

    async def _forward(self, near: Stream, request: re.Match[bytes], head: RequestHead, host: Host) -> None:
        async def ask(wanted: Host) -> None:
            await self.hold(near, await self._guest_of(near), wanted)

        was_listed = host.is_listed()
        far = await outbound.connect(host, "https" if request["tunnel"] else "http", ask)
        if request["tunnel"]:
            near[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            line = b"%s /%s %s" % (request["method"], request["path"].removeprefix(b"/"), request["version"])
            kept = [header for header in head.headers if streams.name_of(header) not in _FOR_THIS_HOP]
            # A second request on this connection could be meant for another host.
            far[1].write(RequestHead(line, [b"Host: " + request["site"], b"Connection: close", *kept]).as_bytes())
        await streams.relay(near, far, lambda: host.is_listed() or not was_listed)

    async def answer_at_a_listed_port(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Lead a connection to the same port of this machine."""
        near = reader, writer
        async with self._serving(near, speaks_http=True):
            self._require_room()
            host = hosts.local_host_at(port)
            if host is None:
                raise Refused(f"localhost:{port} is no longer in sandbox_hosts.")
            await streams.relay(near, await outbound.connect(host, "http", _never), host.is_listed)

    async def answer_at_a_local_port(
        self, near: Stream, guest: Guest, address: str, host: Host, is_moot: Callable[[], bool]
    ) -> None:
        """Lead a connection to an address of this machine, once that is allowed."""
        async with self._serving(near, speaks_http=False):
            self._require_room()
            was_listed = host.is_listed()
            if not was_listed:
                await self.hold(near, guest, host, is_moot)
            far = await outbound.to_address(address, host.port)
            await streams.relay(near, far, lambda: host.is_listed() or not was_listed)

    async def hold(self, near: Stream, guest: Guest, wanted: Host | Remote, is_moot: Callable[[], bool] = bool) -> None:
        """Keep a connection waiting until the owner has answered, or its program has given it up."""
        if self._waiting >= MAX_WAITING:
            raise Refused(f"{MAX_WAITING} connections wait for the owner, which is the most.")
        self._waiting += 1
        asking = asyncio.create_task(guest.require(wanted, is_moot))
        try:
            while not asking.done():
                await asyncio.wait([asking], timeout=LOOK_SECONDS)
                if not asking.done() and (near[0].at_eof() or near[1].is_closing()):
                    raise ConnectionResetError("Its program gave it up.")
            asking.result()
        finally:
            self._waiting -= 1
            asking.cancel()

    async def _guest_of(self, near: Stream) -> Guest:
        guest = await asyncio.to_thread(self._guest_at, near[1].get_extra_info("peername")[1])
        if guest is None:
            raise Refused("That host is not in sandbox_hosts.")
        return guest

    def _require_room(self) -> None:
        if self._open > MAX_CONNECTIONS:
            raise OSError(f"The sandbox has {MAX_CONNECTIONS} connections open, which is the most.")

    @asynccontextmanager
    async def _serving(self, near: Stream, *, speaks_http: bool) -> AsyncIterator[None]:
        """Count a connection, tell its program what has gone wrong, and close it."""
        self._open += 1
        status = why = ""
        try:
            yield
        except Refused as refusal:
            status, why = "403 Forbidden", str(refusal)
            if why == hosts.NEVER:
                with suppress(Refused):
                    (await self._guest_of(near)).note(why)
        except OSError as error:
            status, why = "502 Bad Gateway", f"The sandbox's proxy could not connect: {str(error) or 'it timed out'}"
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            status, why = "400 Bad Request", "The sandbox's proxy takes CONNECT, or a request for a full http:// URL."
        finally:
            self._open -= 1
            if status and speaks_http:
                streams.say(near[1], status, why)
            near[1].close()


def _usual_port(request: re.Match[bytes]) -> int:
    return 443 if request["tunnel"] else 80


async def _never(host: Host) -> None:
    raise Refused(f"{host} is not in sandbox_hosts.")
