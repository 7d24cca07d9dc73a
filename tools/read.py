"""`read`: numbered lines of files and the entries of folders, within a budget of bytes.

`view_image`: a picture from a root, made small enough for a model to take.
"""

import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from hermesbridge.errors import BridgeError
from hermesbridge.gate.audit import PartlyRefused
from hermesbridge.gate.tools import Picture
from hermesbridge.lib import descriptors
from hermesbridge.lib.text import clip, encodable
from tools.access.paths import CheckedPath, PathAccess
from tools.documents import conversion, converter
from tools.fs import safe_open
from tools.fs.text import TextFile, decode_line, is_utf8

MAX_FILE_BYTES = 256 * 1024
MAX_CALL_BYTES = 512 * 1024
MAX_ENTRIES = 20_000

_NOT_UTF8 = (
    "[This file is not UTF-8. Such lines are decoded as Windows-1252. If they look wrong, give its encoding, "
    "such as cp1251, gbk or shift_jis.]"
)


@dataclass(frozen=True)
class LineSpan:
    start_line: int = 1
    """A negative one counts from the end."""
    end_line: int | None = None
    start_byte: int = 0
    """Where to start within the first line."""


def read_paths(path_access: PathAccess, paths: Sequence[str], span: LineSpan, max_bytes: int, codec: str = "") -> str:
    """Read several paths within one budget, each under a heading. It fails as a whole only if every one does."""
    path_access.require_roots()
    sections, failures = [], []
    left, deadline = min(max_bytes, MAX_CALL_BYTES), time.monotonic() + conversion.MAX_SECONDS
    for index, given in enumerate(paths):
        budget = min(max(left // (len(paths) - index), 1), MAX_FILE_BYTES)
        try:
            text = _read_one(path_access, given, span, budget, codec, deadline)
        except BridgeError as error:
            if descriptors.ran_out(error):
                raise
            failures.append(error)
            text = f"[{error.code}: {error.message}]"
        else:
            left -= len(text.encode())
        sections.append(f"==> {clip(given, 300)} <==\n{text}" if len(paths) > 1 else text)
    if len(failures) == len(paths):
        first = failures[0]
        if len(paths) == 1:
            raise first
        raise BridgeError(first.code, clip(" ".join(f.message for f in failures), 4000), status=first.status)
    return PartlyRefused("\n\n".join(sections), failures) if failures else "\n\n".join(sections)


def _read_one(path_access: PathAccess, given: str, span: LineSpan, budget: int, codec: str, deadline: float) -> str:
    place = path_access.locate_to_read(given)
    try:
        try:
            with path_access.open_to_read(place.real) as file:
                text, note = conversion.as_text(file, place.real, codec, deadline)
                return "\n".join(filter(None, [_contents(text, given, span, budget), note]))
        except IsADirectoryError:
            return _entries(path_access, place, span, budget)
    except OSError as error:
        raise path_access.failure(place, given, error) from None


def _contents(text: TextFile, given: str, span: LineSpan, budget: int) -> str:
    if text.encoding is None:
        return f"[{clip(given, 300)} is a binary file of {text.size:,} bytes. If it is a picture, use view_image.]"
    shown, all_utf8 = _lines(text, span, budget)
    if text.encoding.codec != "utf-8":
        return f"{shown}\n[This file is not UTF-8. It is decoded as {text.encoding.codec.upper()}.]"
    return shown if all_utf8 and is_utf8(text.head, whole=False) else f"{shown}\n{_NOT_UTF8}"


def _lines(text: TextFile, span: LineSpan, budget: int) -> tuple[str, bool]:
    """Give the numbered lines, and whether they were all UTF-8."""
    first = span.start_line if span.start_line > 0 else max(text.count_lines() + span.start_line + 1, 1)
    last = span.end_line if (span.end_line or 1) > 0 else text.count_lines() + (span.end_line or 0) + 1
    shown: list[str] = []
    all_utf8 = True
    for number, (raw, whole) in enumerate(text.lines(first, budget, span.start_byte), first):
        if last is not None and number > last:
            break
        line = f"{number}\t{decode_line(raw, whole=whole)}"
        all_utf8 = all_utf8 and (raw.isascii() or is_utf8(raw, whole=whole))
        cost = (len(line) if line.isascii() else len(line.encode())) + 1
        if not whole or cost > budget:
            shown.append(_go_on(number) if shown else _part_of_line(number, raw, budget, span.start_byte))
            break
        shown.append(line)
        budget -= cost
    if shown:
        return "\n".join(shown), all_utf8
    total = text.count_lines()
    return f"[No lines in that range: the file has {total:,}.]" if total else "[The file is empty.]", True


def _part_of_line(number: int, raw: bytes, budget: int, start_byte: int) -> str:
    part = raw[: max(budget - len(f"{number}\t\n"), 4)]
    text = decode_line(part, whole=False)
    if part.startswith(text.encode()):
        used = len(text.encode())
    else:  # Windows-1252, whose accents grow when they are sent as UTF-8.
        text = text.encode()[: len(part)].decode(errors="ignore")
        used = len(text)
    return (
        f"{number}\t{text}\n[Line {number} is cut here. Go on with start_line={number} and "
        f"start_byte={start_byte + used}, or with start_line={number + 1}.]"
    )


def _entries(path_access: PathAccess, place: CheckedPath, span: LineSpan, budget: int) -> str:
    with safe_open.scan_folder(place.real) as scan:
        entries = [
            (entry.name, os.path.isdir(os.path.join(place.real, entry.name))) for entry in islice(scan, MAX_ENTRIES)
        ]
    names = [
        encodable(name).replace("\n", "\\n") + "/" * is_folder
        for name, is_folder in sorted(entries)
        if not path_access.hides(os.path.join(place.real, name), is_folder)
    ]
    start = span.start_line - 1 if span.start_line > 0 else max(len(names) + span.start_line, 0)
    end = span.end_line if (span.end_line or 1) > 0 else max(len(names) + (span.end_line or 0) + 1, 0)
    shown = list(_within(names[start:end], start + 1, budget))
    if len(entries) == MAX_ENTRIES:
        shown.append(f"[Only {MAX_ENTRIES:,} of this folder's entries can be listed. Use find with a pattern.]")
    return "\n".join(shown) or f"[No entries here: the folder has {len(names)}.]"


def _within(names: list[str], first: int, budget: int) -> Iterable[str]:
    for number, name in enumerate(names, first):
        budget -= len(name.encode()) + 1
        if budget < 0 and number > first:
            yield _go_on(number)
            return
        yield name


def _go_on(number: int) -> str:
    return f"[Cut at max_bytes. Go on with start_line={number}.]"


MAX_PICTURE_BYTES = 10 * 1024 * 1024
_SIGNATURE = re.compile(rb"GIF8[79]a|\xff\xd8\xff|\x89PNG|RIFF....WEBP", re.DOTALL)


def picture_at(path_access: PathAccess, given: str) -> Picture:
    place = path_access.locate(given)
    try:
        with safe_open.open_file(place.real) as file:
            data = file.read(MAX_PICTURE_BYTES + 1)
    except OSError as error:
        raise path_access.failure(place, given, error) from None
    return fit_picture(data, clip(given, 300))


def fit_picture(data: bytes, name: str) -> Picture:
    """Check a picture's bytes, and shrink it if a model could not take it as it is."""
    smaller = "Save a smaller copy and view that."
    if len(data) > MAX_PICTURE_BYTES:
        raise BridgeError("too_large", f"{name} is over 10 MiB.", smaller, status=413)
    if _SIGNATURE.match(data):
        # A few bytes can stand for a picture that fills the memory, so the server never decodes one itself.
        with conversion.turn(deadline := time.monotonic() + conversion.MAX_SECONDS):
            status, output = conversion.run(data, "picture", deadline)
        if status == 0:
            kind, _, shrunk = output.partition(b"\n")
            return Picture(shrunk or data, f"image/{kind.decode()}")
        if status == converter.TOO_LARGE:
            cause = f"{name} has over {converter.MAX_PIXELS:,} pixels, or needs too much time or memory to decode."
            raise BridgeError("too_large", cause, smaller, status=413)
    raise BridgeError(
        "not_an_image", f"{name} is not a whole GIF, JPEG, PNG or WebP picture.", "Convert it, or use read for text."
    )
