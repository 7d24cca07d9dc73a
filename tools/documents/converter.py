"""A script that takes a document on stdin and prints its text, or takes a picture and prints one that a model can take.

It imports nothing of the bridge, to start quickly.
"""

import io
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from typing import Any, Literal
from xml.etree import ElementTree

MAX_MEMORY_BYTES = 1024 * 1024 * 1024
MAX_CPU_SECONDS = 30
MAX_TEXT_BYTES = 8 * 1024 * 1024
MAX_OUTPUT_CHARACTERS = 10_000
MAX_PIXELS = 50_000_000
# Model providers refuse a picture over 5 MB once it is encoded, or over 8,000 pixels a side.
MAX_SENT_BYTES = 3_500_000
MAX_SENT_SIDE = 8000
SHRUNK_SIDE = 2048

BROKEN, ENCRYPTED, SCANNED, TOO_LARGE, UNSUPPORTED = range(10, 15)
"""The exit codes that say why there is no text."""

NO_TEXT = "[This page has no text. It is scanned, or blank.]"
UNREADABLE = "[This part cannot be read. It is broken, or only a chart.]"
OUTPUT_CUT = "[The rest of this output is left out.]"
TEXT_CUT = "[The document goes on, but only 8 MiB of its text are converted.]"
GAPS = (NO_TEXT, UNREADABLE, OUTPUT_CUT, TEXT_CUT)
"""The lines that stand where some of a document is missing from its text."""

_BESIDE_THE_BODY = re.compile(r"word/(header|footer|comment)s?\d*\.xml")
_DATA_URL = re.compile(r"data:([\w.+/-]{1,100});base64,[A-Za-z0-9+/=]+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_HIDDEN_CELLS = re.compile(rb'(<(?:\w+:)?(?:row|col) [^<>]*?)\bhidden="(?:1|true)"')
_UNSAVED_FORMULA = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


def pdf(data: bytes) -> Iterator[str]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        locked = error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
        sys.exit(ENCRYPTED if locked else BROKEN)
    document.init_forms()
    has_text = False
    for index in range(len(document)):
        yield f"[Page {index + 1} of {len(document)}]"
        try:
            page = document[index]
            if document.formenv:  # What was typed into a form is text only once it is a part of the page.
                page.flatten()
                page.close()
                page = document[index]
            text = page.get_textpage().get_text_bounded()
            page.close()
        except pypdfium2.PdfiumError:
            yield UNREADABLE
            continue
        has_text = has_text or bool(text.strip())
        # PDFium joins a word that was hyphenated at a line's end, and marks the place.
        yield re.sub("[\x02\ufffe]", "-", text) if text.strip() else NO_TEXT
    if not has_text:
        sys.exit(SCANNED)


def office(data: bytes) -> Iterator[str]:
    import anydoc

    try:
        kind = anydoc.format_from_bytes(data)
        if kind == "pptx":
            for mark, _, one in _one_at_a_time(data, "ppt/presentation.xml", "sldIdLst"):
                yield f"[Slide {mark}]\n{_slide_or_sheet(one, kind)}"
        elif kind == "xlsx" and zipfile.is_zipfile(io.BytesIO(data)):
            for mark, name, one in _one_at_a_time(data, "xl/workbook.xml", "sheets"):
                yield f"[Sheet {mark}: {name}]\n{_slide_or_sheet(one, kind)}"
            if any(_UNSAVED_FORMULA.search(xml) for name, xml in _parts(data) if "worksheets/" in name):
                yield "[Some formulas have no saved value, and show as empty cells.]"
        else:
            yield anydoc.to_markdown_bytes(data, kind or "docx").strip() or "[This document has no text.]"
            if kind == "docx":
                yield from _beside_the_body(data)
    except anydoc.EncryptedError:
        sys.exit(ENCRYPTED)
    except anydoc.ResourceLimitError:
        sys.exit(TOO_LARGE)


def _slide_or_sheet(data: bytes, kind: Literal["pptx", "xlsx"]) -> str:
    import anydoc

    try:
        return anydoc.to_markdown_bytes(data, kind)
    except (anydoc.MalformedError, anydoc.MissingPartError):
        return UNREADABLE


def _beside_the_body(data: bytes) -> Iterator[str]:
    """Give a Word file's headers, footers and comments, which anydoc leaves out."""
    for name, xml in _parts(data):
        if part := _BESIDE_THE_BODY.fullmatch(name):
            for paragraph in ElementTree.fromstring(xml).iterfind(".//{*}p"):
                if text := "".join(run.text or "" for run in paragraph.iterfind(".//{*}t")).strip():
                    yield f"[{part[1].title()}] {text}"


def _one_at_a_time(data: bytes, index: str, listing: str) -> Iterator[tuple[str, str, bytes]]:
    """Give the number and name of each slide or sheet, and a copy of the document that lists no other.

    anydoc does not say where one ends, and leaves out hidden sheets, rows and columns without a word.
    """
    parts, rest = dict(_parts(data)), io.BytesIO()
    top = ElementTree.fromstring(parts.pop(index))
    with zipfile.ZipFile(rest, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, _HIDDEN_CELLS.sub(rb"\1", xml) if b' hidden="' in xml else xml)
    for holder in top.findall(f"{{*}}{listing}"):
        entries = list(holder)
        for number, entry in enumerate(entries, 1):
            hidden = entry.attrib.pop("state", "visible") != "visible"
            holder[:] = [entry]
            one = io.BytesIO(rest.getvalue())
            with zipfile.ZipFile(one, "a") as archive:
                archive.writestr(index, ElementTree.tostring(top))
            mark = f"{number} of {len(entries)}"
            if hidden:
                mark += ", hidden"
            yield mark, entry.get("name", ""), one.getvalue()


def _parts(data: bytes) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
        if sum(part.file_size for part in parts) > MAX_MEMORY_BYTES // 8:
            sys.exit(TOO_LARGE)
        yield from ((part.filename, archive.read(part)) for part in parts)


def notebook(data: bytes) -> Iterator[str]:
    cells = json.loads(data)["cells"]
    for number, cell in enumerate(cells, 1):
        yield f"[Cell {number} of {len(cells)}: {cell['cell_type']}]"
        yield _joined(cell.get("source", ""))
        for output in cell.get("outputs", ()):
            shown = output.get("data", {})
            kept = next((kind for kind in ("text/plain", "text/markdown", "text/html") if kind in shown), "")
            others = ", ".join(kind for kind in shown if kind != kept)
            yield f"[Output. Left out: {others}]" if others else "[Output]"
            text = _joined(output.get("text") or shown.get(kept) or "\n".join(output.get("traceback", ())))
            if len(text) > MAX_OUTPUT_CHARACTERS:
                text = f"{text[:MAX_OUTPUT_CHARACTERS]}\n{OUTPUT_CUT}"
            yield _COLOUR.sub("", text)


def _joined(text: Any) -> str:
    return _DATA_URL.sub(r"data:\1;…", "".join(text))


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
        convert = {"pdf": pdf, "office": office, "notebook": notebook}[sys.argv[1]]
        for piece in filter(None, convert(sys.stdin.buffer.read())):
            text = re.sub("\r\n?", "\n", piece).rstrip("\n").encode(errors="replace") + b"\n"
            sys.stdout.buffer.write(text[:left].decode(errors="ignore").encode())
            left -= len(text)
            if left < 0:
                sys.stdout.buffer.write(f"\n{TEXT_CUT}\n".encode())
                return
    except MemoryError:
        sys.exit(TOO_LARGE)
    except ImportError:
        sys.exit(UNSUPPORTED)


if __name__ == "__main__":
    main()
