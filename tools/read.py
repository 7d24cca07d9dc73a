"""The work of `read` and `view_image`: a file's lines or a folder's entries within a budget of bytes, or a picture."""

import codecs
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from hermesbridge.errors import BridgeError
from hermesbridge.gate.audit import PartlyRefused
from hermesbridge.gate.tools import Picture
from hermesbridge.lib import descriptors
from hermesbridge.lib.text import clip, encodable
from tools.access import seen_files
from tools.access.paths import CheckedPath, PathAccess
from tools.documents import conversion, converter, notation
from tools.fs import safe_open
from tools.fs.text import TextFile, decode_line, is_utf8

MAX_FILE_BYTES = 256 * 1024
MAX_CALL_BYTES = 512 * 1024
MAX_ENTRIES = 20_000
MAX_PICTURE_BYTES = 10 * 1024 * 1024

_PICTURE_SIGNATURE = re.compile(rb"GIF8[79]a|\xff\xd8\xff|\x89PNG|RIFF....WEBP", re.DOTALL)
_NAME_ONE = "give its encoding, such as cp1252, cp1251, gbk or shift_jis."


@dataclass(frozen=True)
class LineSpan:
    start_line: int = 1
    """A negative one counts from the end."""
    end_line: int | None = None
    start_byte: int = 0
    """Where to start within the first line."""

    def among(self, count_lines: Callable[[], int]) -> tuple[int, int | None]:
        """Give the first and last numbers, from 1. The lines are counted only if one of them counts from the end."""
        first, last = self.start_line, self.end_line
        if first < 0:
            first = max(count_lines() + first + 1, 1)
        if last is not None and last < 0:
            last = max(count_lines() + last + 1, 0)
        return first, last


def read_paths(path_access: PathAccess, paths: Sequence[str], span: LineSpan, max_bytes: int, codec: str = "") -> str:
    """Read several paths within one budget, each under a heading. It fails as a whole only if every one does."""
    path_access.require_roots()
    sections, failures = [], []
    left = min(max_bytes, MAX_CALL_BYTES)
    deadline = time.monotonic() + conversion.MAX_SECONDS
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
    reply = "\n\n".join(sections)
    if failures:
        return PartlyRefused(reply, failures)
    return reply


def _read_one(path_access: PathAccess, given: str, span: LineSpan, budget: int, codec: str, deadline: float) -> str:
    place = path_access.locate_to_read(given)
    try:
        try:
            with path_access.open_to_read(place.real) as file:
                digest = _digest(file)  # Before the text, so that a save in between counts as unseen.
                text, note = conversion.as_text(file, place.real, codec, deadline)
                shown = "\n".join(filter(None, [_contents(text, given, span, budget), note]))
            if path_access.caller:
                seen_files.remember(path_access.caller, place.real, digest)
            return shown
        except IsADirectoryError:
            return _entries(path_access, place, span, budget)
    except OSError as error:
        raise path_access.failure(place, given, error) from None


def _digest(file: BinaryIO) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return hashlib.sha256(file.read(size)).hexdigest() if size <= seen_files.MAX_BYTES else ""


def _contents(text: TextFile, given: str, span: LineSpan, budget: int) -> str:
    if text.encoding is None:
        return f"[{clip(given, 300)} is a binary file of {text.size:,} bytes. If it is a picture, use view_image.]"
    shown, has_stray_bytes = _lines(text, span, budget)
    name = text.encoding.codec.upper()
    if text.encoding.is_guess:
        guess = f"It is decoded as {name}, which is a guess."
        return f"{shown}\n[This file is not UTF-8. {guess} If it looks wrong, {_NAME_ONE}]"
    if name != "UTF-8":
        return f"{shown}\n[This file is not UTF-8. It is decoded as {name}.]"
    if has_stray_bytes:
        return f"{shown}\n[Some bytes are not UTF-8, and show as \ufffd. If the file is not UTF-8, {_NAME_ONE}]"
    return shown


def _lines(text: TextFile, span: LineSpan, budget: int) -> tuple[str, bool]:
    """Give the numbered lines, and whether they had bytes that are not UTF-8."""
    first, last = span.among(text.count_lines)
    shown: list[str] = []
    has_stray_bytes = False
    for number, (raw, whole) in enumerate(text.lines(first, budget, span.start_byte), first):
        if last is not None and number > last:
            break
        line = f"{number}\t{decode_line(raw, whole=whole)}"
        if "\ufffd" in line and not is_utf8(raw, whole=whole):
            has_stray_bytes = True
        cost = len(line.encode()) + 1
        if whole and cost <= budget:
            shown.append(line)
            budget -= cost
            continue
        if shown:
            shown.append(_go_on(number))
        else:
            shown.append(_part_of_line(number, raw, budget, span.start_byte))
        break
    if shown:
        return "\n".join(shown), has_stray_bytes
    if total := text.count_lines():
        return f"[No lines in that range: the file has {total:,}.]", False
    return "[The file is empty.]", False


def _part_of_line(number: int, raw: bytes, budget: int, start_byte: int) -> str:
    room = budget - len(f"{number}\t\n")
    if not is_utf8(raw, whole=False):
        room //= 3  # A stray byte is shown as a character of three.
    text, used = codecs.utf_8_decode(raw[: max(room, 4)], "replace", False)
    return (
        f"{number}\t{text}\n[Line {number} is cut here. Go on with start_line={number} and "
        f"start_byte={start_byte + used}, or with start_line={number + 1}.]"
    )


def _entries(path_access: PathAccess, place: CheckedPath, span: LineSpan, budget: int) -> str:
    with safe_open.scan_folder(place.real) as scan:
        found = sorted(entry.name for entry in islice(scan, MAX_ENTRIES))
    names = []
    for name in found:
        path = os.path.join(place.real, name)
        is_folder = os.path.isdir(path)
        if not path_access.hides(path, is_folder):
            one_line = encodable(name).replace("\n", "\\n")
            names.append(f"{one_line}/" if is_folder else one_line)
    first, last = span.among(lambda: len(names))
    shown = list(_within(names[first - 1 : last], first, budget))
    if len(found) == MAX_ENTRIES:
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
    if _PICTURE_SIGNATURE.match(data):
        # A few bytes can stand for a picture that fills the memory, so the server never decodes one itself.
        deadline = time.monotonic() + conversion.MAX_SECONDS
        with conversion.turn(deadline):
            status, output = conversion.run(data, "picture", deadline)
        if status == 0:
            kind, _, shrunk = output.partition(b"\n")
            return Picture(shrunk or data, f"image/{kind.decode()}")
        if status == notation.TOO_LARGE:
            cause = f"{name} has over {converter.MAX_PIXELS:,} pixels, or needs too much time or memory to decode."
            raise BridgeError("too_large", cause, smaller, status=413)
    raise BridgeError(
        "not_an_image", f"{name} is not a whole GIF, JPEG, PNG or WebP picture.", "Convert it, or use read for text."
    )
