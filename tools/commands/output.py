"""A command's unseen output: bounded while it waits, and cleaned when it is collected."""

import json
import re
import threading

KEPT_BYTES = 256 * 1024
"""This much of the output's start is kept, and as much again of its end."""
RECENT_BYTES = 64 * 1024
MAX_REPLY_BYTES = 62 * 1024
"""This leaves room within 64 KiB for the rest of a reply."""

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_^][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_CURSOR_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")
_CONTROL = re.compile(r"[\x00-\x07\x0b\x0c\x0e-\x1f\x7f]")
_UNFINISHED = re.compile(rb"(?:\x1b(?:\[[0-?]*)?|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_PROMPT = re.compile(r"(?:[?:>\])$#] |\?|\[[yYnN]/[yYnN]\]:?)\Z")


class Output:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._head, self._tail = bytearray(), bytearray()
        self._recent = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        with self._lock:
            self._recent += data
            del self._recent[:-RECENT_BYTES]
            room = KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            if (excess := len(self._tail) - KEPT_BYTES) > 0:
                del self._tail[:excess]
                self.dropped += excess

    def recent(self) -> str:
        """Give the end of all the output so far, for the owner. The client still gets all of its own."""
        with self._lock:
            raw = bytes(self._recent)
        return clean(raw) if len(raw) < RECENT_BYTES else "[… earlier output is not kept …]\n" + clean(raw)

    def ends_in_a_prompt(self) -> bool:
        with self._lock:
            last = (self._tail or self._head)[-200:]
        return bool(_PROMPT.search(_ESCAPE.sub("", last.decode(errors="replace"))))

    def take(self, limit: int, *, final: bool) -> str:
        """Give what has come since the last time, in at most `limit` bytes of JSON and a notice of what was dropped."""
        with self._lock:
            head, tail, dropped = bytes(self._head), bytes(self._tail), self.dropped
            if not dropped:
                head, tail = b"", head + tail
            # Half a character or colour code waits for its other half.
            waiting = b"" if final or not (half := _UNFINISHED.search(tail[-32:])) else half[0]
            self._head, self._tail, self.dropped = bytearray(waiting), bytearray(), 0
        end = clean(tail[: len(tail) - len(waiting)])
        limit = min(limit, MAX_REPLY_BYTES)
        if not dropped and _size(end) <= limit:
            return end
        start = clean(head) if dropped else end
        first, last = _first(start, limit // 2), _last(end, limit // 2)
        dropped += len(start.encode()) + (len(end.encode()) if dropped else 0) - len((first + last).encode())
        return f"{first.removesuffix(chr(10))}\n[… {dropped:,} bytes of output were dropped here …]\n{last}"


def clean(raw: bytes) -> str:
    """Remove colour codes, and keep only the last state of whatever was redrawn."""
    text = _TO_LINE_START.sub("\r", raw.decode(errors="replace"))
    lines: list[str] = []
    for line in text.split("\n"):
        *redrawn, line = _CURSOR_UP.split(line)
        for count in redrawn[1::2]:
            del lines[max(len(lines) - int(count or 1), 0) :]
        states = _CONTROL.sub("", _ESCAPE.sub("", line)).split("\r")
        lines.append(_without_backspaces(next(filter(None, reversed(states)), "")))
    return "\n".join(lines)


def _without_backspaces(line: str) -> str:
    if "\b" not in line:
        return line
    kept: list[str] = []
    for character in line:
        if character == "\b":
            del kept[-1:]
        else:
            kept.append(character)
    return "".join(kept)


def _size(text: str) -> int:
    return len(json.dumps(text, ensure_ascii=False).encode()) - 2


def _first(text: str, limit: int) -> str:
    """Keep whole lines, unless that would waste half of the room."""
    part = text[:limit]
    while (size := _size(part)) > limit:
        part = part[: len(part) * limit // size]
    whole = part.rfind("\n") + 1
    return part[:whole] if whole > len(part) // 2 else part


def _last(text: str, limit: int) -> str:
    part = _first(text[::-1], limit)[::-1]
    return part.removeprefix("\n")
