"""What the sandbox's proxy and relays share: their event loop, and the copying between two connections."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

CONNECT_SECONDS = 30
CHUNK_BYTES = 256 * 1024

T = TypeVar("T")
Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class RequestHead(NamedTuple):
    line: bytes
    headers: list[bytes]

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> "RequestHead":
        async with asyncio.timeout(CONNECT_SECONDS):
            line, *headers = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
        return cls(line, headers)

    def values_of(self, name: bytes) -> list[bytes]:
        return [header.partition(b":")[2].strip() for header in self.headers if name_of(header) == name]

    def as_bytes(self) -> bytes:
        return b"\r\n".join([self.line, *self.headers, b"", b""])


def name_of(header: bytes) -> bytes:
    return header.partition(b":")[0].lower()


@cache
def loop() -> asyncio.AbstractEventLoop:
    """Give a loop on a thread of its own, so that a large download does not hold up the server's."""
    own = asyncio.new_event_loop()
    threading.Thread(target=own.run_forever, name="proxy", daemon=True).start()
    return own


def run(work: Coroutine[Any, Any, T]) -> T:
    """Do something on that loop, from another thread."""
    return asyncio.run_coroutine_threadsafe(work, loop()).result()


def say(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    body = f"{text}\n".encode(errors="replace")
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    writer.write(head.encode() + body)


async def pour(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_allowed: Callable[[], bool] = lambda: True
) -> None:
    with suppress(OSError):
        while (data := await source.read(CHUNK_BYTES)) and is_allowed():
            sink.write(data)
            await sink.drain()
        if sink.can_write_eof():
            sink.write_eof()


async def relay(near: Stream, far: Stream, is_allowed: Callable[[], bool] = lambda: True) -> None:
    sending = asyncio.create_task(pour(near[0], far[1], is_allowed))
    receiving = asyncio.create_task(pour(far[0], near[1], is_allowed))
    try:
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
        # The caller may have closed only its sending half, or it may be gone while the host stays silent.
        await asyncio.wait([receiving], timeout=CONNECT_SECONDS)
    finally:
        sending.cancel()
        receiving.cancel()
        far[1].close()
