"""A document's text, from a process of its own, so that no file can crash the server or fill its memory."""

import hashlib
import io
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hermesbridge.errors import BridgeError
from hermesbridge.lib import bounded
from hermesbridge.lib.text import clip
from tools.documents import notation
from tools.fs.text import TextFile

MAX_BYTES = 64 * 1024 * 1024
MAX_SECONDS = 20
_KEPT_BYTES, _KEPT_TEXTS = 24 * 1024 * 1024, 5000

_KINDS = {
    f".{ending}": kind
    for kind, endings in {
        "pdf": "pdf",
        "notebook": "ipynb",
        "office": "docx docm dotx doc odt xlsx xlsm xltx xls ods pptx pptm ppsx potx ppt odp",
    }.items()
    for ending in endings.split()
}
_REFUSALS = {
    notation.ENCRYPTED: ("is encrypted", "Ask the owner for a copy with no password."),
    notation.SCANNED: ("has no text: its pages are scanned pictures, or blank", "Ask for a copy that has had OCR."),
    notation.TOO_LARGE: ("needs too much time or memory to convert", "Ask for a part of it, or read it by itself."),
    notation.UNSUPPORTED: ("cannot be converted on this kind of machine", "Ask for it as a PDF."),
    notation.BROKEN: ("is broken, or is not the kind of document that its name says", "Ask for another copy."),
}

_slots = threading.BoundedSemaphore(3)
_recent: dict[str, tuple[int, bytes]] = {}
"""The newest results by their documents' digests. A long text is read a page at a time, and a search is repeated."""
_recent_lock = threading.Lock()


def has_document_name(path: str) -> bool:
    return _kind(path) != ""


def as_text(file: BinaryIO, path: str, codec: str, deadline: float) -> tuple[TextFile, str]:
    """Give a file's text, converted if it is a document, and a note for its reader. With a `codec`, text stays so."""
    own = TextFile(file, codec, deadline)
    kind = _kind(path)
    if own.head.startswith(b"%PDF-"):
        kind = "pdf"
    elif not kind or not own.head:
        return own, ""
    elif codec and own.encoding:
        return own, ""
    name = clip(os.path.basename(path), 300)
    if kind != "notebook" and own.encoding and b"%PDF-" not in own.head[:1024]:
        return own, f"[{name} is broken or misnamed: it is plain text, and not the document that its name says.]"
    try:
        text = TextFile(io.BytesIO(_convert(file, kind, name, deadline)), "utf-8")
    except BridgeError as error:
        if kind != "notebook":
            raise
        return own, f"[{error.cause} It is shown as it is stored.]"
    return text, ""


def has_gaps(text: TextFile) -> bool:
    """Say whether a converted text marks some part of its document as missing."""
    gaps = {gap.encode() for gap in notation.GAPS}
    return any(line in gaps for line, _ in text.lines(1, max(map(len, gaps))))


@contextmanager
def turn(deadline: float) -> Iterator[None]:
    """Wait until fewer than three converters run, so that their memory has a bound in all."""
    if not _slots.acquire(timeout=max(deadline - time.monotonic(), 0)):
        cause = "Other documents or pictures are being converted."
        raise BridgeError("busy", cause, "Try again.", retryable=True, status=503)
    try:
        yield
    finally:
        _slots.release()


def run(data: bytes, kind: str, deadline: float) -> tuple[int, bytes]:
    """Give the converter's exit code and output for a file of this kind."""
    code, pipe = str(Path(__file__).parents[2]), subprocess.PIPE
    # With -P, nothing is imported from the current folder, which may be a project.
    command = [sys.executable, "-P", "-m", "tools.documents.converter", kind]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [code, os.environ.get("PYTHONPATH")]))}
    with (
        subprocess.Popen(
            command, cwd=code, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        ) as process,
        bounded.watching(process, deadline) as overrun,
    ):
        output = process.communicate(data)[0]
    if overrun and process.returncode:
        return notation.TOO_LARGE, output
    return process.returncode, output


def _kind(path: str) -> str:
    return _KINDS.get(os.path.splitext(path)[1].lower(), "")


def _convert(file: BinaryIO, kind: str, name: str, deadline: float) -> bytes:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        raise BridgeError("too_large", f"{name} is over 64 MiB.", "Ask for a part of it.", status=413)
    with turn(deadline):
        file.seek(0)
        data = file.read(size)
        key = kind + hashlib.sha256(data).hexdigest()
        status, text = _recent.get(key) or run(data, kind, deadline)
    if status in (0, notation.ENCRYPTED, notation.SCANNED):  # Another failure may have been the machine's.
        _keep(key, status, text)
    if status == 0:
        return text
    cause, remedy = _REFUSALS.get(status, _REFUSALS[notation.BROKEN])
    if status == notation.TOO_LARGE:
        raise BridgeError("too_large", f"{name} {cause}.", remedy, status=413)
    raise BridgeError("unreadable_document", f"{name} {cause}.", remedy, status=422)


def _keep(key: str, status: int, text: bytes) -> None:
    with _recent_lock:
        _recent.pop(key, None)
        _recent[key] = status, text
        size = sum(len(kept) for _, kept in _recent.values())
        while size > _KEPT_BYTES or len(_recent) > _KEPT_TEXTS:
            size -= len(_recent.pop(next(iter(_recent)))[1])
