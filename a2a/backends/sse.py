"""Reading server-sent events. No Django here."""

import re
from collections.abc import AsyncIterable, AsyncIterator

MAX_EVENT_BYTES = 16 * 1024 * 1024

# On bytes, and at CR and LF only: Hermes sends U+2028 raw, and httpx's own line reader would break there.
_LINE_BREAK = re.compile(rb"\r\n|\r|\n")


async def events(chunks: AsyncIterable[bytes]) -> AsyncIterator[str]:
    """The data of each whole event. One that is too long raises ValueError."""
    line, data, size, after_return = bytearray(), [], 0, False
    async for chunk in chunks:
        if not chunk:
            continue
        *ended, rest = _LINE_BREAK.split(chunk.removeprefix(b"\n") if after_return else chunk)
        after_return = chunk.endswith(b"\r")
        for piece in ended:
            line += piece
            if line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" ").decode(errors="replace"))
                size += len(line)
            elif not line and data:
                yield "\n".join(data)
                data, size = [], 0
            line.clear()
        line += rest
        if size + len(line) > MAX_EVENT_BYTES:
            raise ValueError("An event is over 16 MiB.")
