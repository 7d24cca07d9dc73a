"""A program that takes a document on stdin and prints its text, or takes a picture and prints one for a model.

To start quickly, it imports only the reader that it needs.
"""

import io
import re
import sys
from collections.abc import Iterator

from tools.documents.notation import BROKEN, ENCRYPTED, TEXT_CUT, TOO_LARGE, UNSUPPORTED

MAX_MEMORY_BYTES = 1024 * 1024 * 1024
MAX_CPU_SECONDS = 30
MAX_TEXT_BYTES = 8 * 1024 * 1024
MAX_PIXELS = 50_000_000
# Model providers refuse a picture over 5 MB once it is encoded, or over 8,000 pixels a side.
MAX_SENT_BYTES = 3_500_000
MAX_SENT_SIDE = 8000
SHRUNK_SIDE = 2048

_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")


def lines(kind: str, data: bytes) -> Iterator[str]:
    if kind == "pdf":
        from tools.documents import pdf

        return pdf.lines(data)
    if kind == "notebook":
        from tools.documents import notebook

        return notebook.lines(data)
    if data.startswith(b"PK"):
        return _zipped(data)
    return _binary(data)


def _zipped(data: bytes) -> Iterator[str]:
    """Read an Office file as what it is, whatever its name says."""
    from tools.documents import docx, opendocument, package, xlsx

    archive = package.Package(data)
    if archive.has("mimetype"):
        return opendocument.Document(archive).lines()
    [part] = archive.related("", "officeDocument")
    top = archive.tree(part)
    if top.tag == "document":
        return docx.Document(archive, part, top).lines()
    if top.tag == "workbook":
        return xlsx.Workbook(archive, part, top).lines()
    if top.tag != "presentation":
        sys.exit(BROKEN)
    from tools.documents import doc_and_slides

    return doc_and_slides.lines(data, "pptx", doc_and_slides.equations_of(archive, part))


def _binary(data: bytes) -> Iterator[str]:
    """Read a file of Office 2003 or earlier. One may hold others, so only the streams at its top tell its kind."""
    from xlrd.compdoc import CompDoc

    from tools.documents import xls

    streams = set()
    if data.startswith(_COMPOUND_FILE):
        entries = CompDoc(data, logfile=io.StringIO()).dirlist
        streams = {entries[child].name.lower() for child in entries[0].children}
    if "encryptedpackage" in streams:
        sys.exit(ENCRYPTED)
    if not streams & {"worddocument", "powerpoint document"}:
        return xls.lines(data)
    from tools.documents import doc_and_slides

    return doc_and_slides.lines(data, "doc" if "worddocument" in streams else "ppt")


def picture(data: bytes) -> bytes:
    """Give a line with a picture's format, and then a smaller copy if a model could not take it as it is."""
    from PIL import Image, ImageOps

    try:
        image = Image.open(io.BytesIO(data), formats=("GIF", "JPEG", "PNG", "WEBP"))
    except Image.DecompressionBombError:
        sys.exit(TOO_LARGE)
    if image.width * image.height > MAX_PIXELS:
        sys.exit(TOO_LARGE)
    if len(data) <= MAX_SENT_BYTES and max(image.size) <= MAX_SENT_SIDE:
        image.load()
        return f"{'jpeg' if image.format == 'MPO' else str(image.format).lower()}\n".encode()
    image.thumbnail((SHRUNK_SIDE, SHRUNK_SIDE))
    smaller = io.BytesIO()
    ImageOps.exif_transpose(image).convert("RGBA").save(smaller, "WEBP", quality=80, method=1)
    return b"webp\n" + smaller.getvalue()


def main() -> None:
    if sys.platform == "linux":
        import resource

        # The server enforces tighter limits. These hold between its looks, and if it dies.
        for limit, most in ((resource.RLIMIT_AS, 2 * MAX_MEMORY_BYTES), (resource.RLIMIT_CPU, MAX_CPU_SECONDS)):
            if not 0 <= resource.getrlimit(limit)[0] < most:
                resource.setrlimit(limit, (most, most))
    left = MAX_TEXT_BYTES
    try:
        if sys.argv[1] == "picture":
            sys.stdout.buffer.write(picture(sys.stdin.buffer.read()))
            return
        for piece in filter(None, lines(sys.argv[1], sys.stdin.buffer.read())):
            text = re.sub("\r\n?", "\n", piece).rstrip("\n").encode(errors="replace") + b"\n"
            if len(text) > left:
                # It ends with a whole line or word, so that no number is cut in two.
                kept = text[:left].rpartition(b"\n")[0] or text[:left].rpartition(b" ")[0]
                sys.stdout.buffer.write(b"\n".join(filter(None, [kept, TEXT_CUT.encode()])) + b"\n")
                return
            sys.stdout.buffer.write(text)
            left -= len(text)
        if left == MAX_TEXT_BYTES:
            sys.stdout.buffer.write(b"[This document has no text.]\n")
    except MemoryError:
        sys.exit(TOO_LARGE)
    except ImportError:
        sys.exit(UNSUPPORTED)


if __name__ == "__main__":
    main()
