"""A PDF, through PDFium.

PDFium gives a page's characters with no word of their height, so that 10³ comes as 103. Only the numbers are looked at
again, since asking about every character would take ten times as long.
"""

import ctypes
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw

from tools.documents import notation

_BREAK = "\r\n"
_NUMBER = re.compile(r"\S(?:(?:\r\n)?[-+\u2212]?\d)+")
"""With the character before it."""
_UNIT = re.compile(r"\d ?(?:m|[kM]?W)")
"""Some programs save the µ and the ohm sign of the Symbol font as these letters."""
_SYMBOL_FONT = re.compile(rb"(\A|\+)(Open|Standard)?Symbol")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_SHORT_LINE = 8
"""On a page with little text, PDFium may break each line into pieces that are shorter than this."""
_LABEL_POINTS = 200
_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)


def lines(data: bytes) -> Iterator[str]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        sys.exit(notation.ENCRYPTED if is_locked else notation.BROKEN)
    document.init_forms()
    has_text, may_have_pictures = False, b"/Image" in data
    for index in range(len(document)):
        yield notation.heading("Page", index + 1, len(document))
        try:
            page = document[index]
            characters = page.get_textpage()
            text = PageText(characters).spelled()
            marks = list(_annotations(document, page, characters))
            has_pictures = may_have_pictures and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
            page.close()
        except pypdfium2.PdfiumError:
            yield notation.UNREADABLE
            continue
        has_text = has_text or bool(text.strip() or marks)
        if not text.isascii() and _RIGHT_TO_LEFT.search(text):
            yield notation.OUT_OF_ORDER
        yield text if text.strip() else notation.NO_TEXT
        if has_pictures and text.strip():
            yield "[This page has pictures.]"
        yield from marks
    if not has_text:
        sys.exit(notation.SCANNED)


class PageText:
    def __init__(self, characters: Any) -> None:
        self._handle = characters.raw
        self._text: str = characters.get_text_range(errors="replace")
        self._is_aligned = len(self._text) == characters.count_chars()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._changes: dict[int, str] = {}

    def spelled(self) -> str:
        text = self._text
        if len(text) < _SHORT_LINE * text.count(_BREAK):
            for found in re.finditer(r"(?<=.)\r\n(?=.)", text):
                self._join(found.start() - 1, found.start())
        for found in _NUMBER.finditer(text):
            start, end = found.span()
            if _BREAK in found[0] or self._baseline(start) != self._baseline(end - 1):
                self._shift([at for at in range(start, end) if text[at] not in _BREAK])
        for found in _UNIT.finditer(text):
            if _SYMBOL_FONT.search(self._font(found.end() - 1)):
                self._changes[found.end() - 1] = notation.in_font(found[0][-1], "Symbol")
        if self._changes:
            characters = list(text)
            for at, changed in self._changes.items():
                characters[at] = changed
            text = "".join(characters)
        if not text.isascii():
            text = notation.in_font(text, "")
        # PDFium joins a word that was hyphenated at a line's end, and marks the place.
        return text.replace("\x02", "-").replace("\ufffe", "-")

    def _shift(self, places: list[int]) -> None:
        """Respell those of a number's characters that are smaller than the one before, and above or below it."""
        base = places[0]
        for at in places[1:]:
            rise, size = self._baseline(at) - self._baseline(base), self._size(base)
            is_shifted = 0.05 * size < abs(rise) < 0.6 * size and self._size(at) < 0.92 * size
            if not is_shifted or not 0 < self._box(at).left - self._box(base).left < (at - base + 1) * size:
                base = at
                continue
            self._changes[at] = notation.shifted(self._text[at], notation.RAISED if rise > 0 else notation.LOWERED)
            if self._text.endswith(_BREAK, 0, at):
                self._changes |= {at - 2: "", at - 1: ""}
            if self._text.startswith(_BREAK, at + 1) and at + 3 < len(self._text):
                self._join(base, at + 1)

    def _join(self, base: int, at: int) -> None:
        """Take out the line break at a place, if what follows it is on the line of the character `base`."""
        if abs(self._baseline(base) - self._baseline(at + 2)) < 0.5:
            before, after = self._box(at - 1), self._box(at + 2)
            gap = max(after.left - before.right, before.left - after.right)
            is_apart = gap > 0.12 * self._size(base) and " " not in self._text[at - 1 : at + 3]
            self._changes |= {at: " " if is_apart else "", at + 1: ""}

    def _baseline(self, at: int) -> float:
        raw.FPDFText_GetCharOrigin(self._handle, self._index(at), self._x, self._y)
        return self._y.value

    def _size(self, at: int) -> float:
        scale = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self._handle, self._index(at), scale)
        return float(raw.FPDFText_GetFontSize(self._handle, self._index(at)) * math.hypot(scale.c, scale.d))

    def _font(self, at: int) -> bytes:
        name = ctypes.create_string_buffer(128)
        raw.FPDFText_GetFontInfo(self._handle, self._index(at), name, len(name), None)
        return name.value

    def _box(self, at: int) -> Any:
        box = raw.FS_RECTF()
        raw.FPDFText_GetLooseCharBox(self._handle, self._index(at), box)
        return box

    def _index(self, at: int) -> int:
        if self._is_aligned:
            return at
        units = len(self._text[:at].encode("utf-16-le", "replace")) // 2
        return int(raw.FPDFText_GetCharIndexFromTextIndex(self._handle, units))


def _annotations(document: Any, page: Any, characters: Any) -> Iterator[str]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind == raw.FPDF_ANNOT_WIDGET and document.formenv:
            yield from _field(document.formenv, annotation, characters)
        elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            if text := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"):
                yield notation.mark("Comment", text)
        raw.FPDFPage_CloseAnnot(annotation)


def _field(form: Any, field: Any, characters: Any) -> Iterator[str]:
    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if kind == raw.FPDF_FORMFIELD_PUSHBUTTON:
        return
    label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, field)
    label = label or _string(raw.FPDFAnnot_GetFormFieldName, form, field)
    if kind == raw.FPDF_FORMFIELD_RADIOBUTTON:
        label += f" ({_string(raw.FPDFAnnot_GetFormFieldExportValue, form, field)})"
    # A field's own name is often one like Text7, so the words that are printed on its line are given too.
    place = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(field, place)
    sides = {"after": (place.left - _LABEL_POINTS, place.left)}
    if kind in _BOXES:
        sides["before"] = (place.right, place.right + _LABEL_POINTS)
    for side, (left, right) in sides.items():
        if printed := " ".join(characters.get_text_bounded(left, place.bottom, right, place.top).split()):
            label += f', {side} "{printed}"'
    if kind in _BOXES:
        state = notation.box(bool(raw.FPDFAnnot_IsChecked(form, field)))
    else:
        chosen = (
            _string(raw.FPDFAnnot_GetOptionLabel, form, field, option)
            for option in range(raw.FPDFAnnot_GetOptionCount(form, field))
            if raw.FPDFAnnot_IsOptionSelected(form, field, option)
        )
        state = ", ".join(chosen) or _string(raw.FPDFAnnot_GetFormFieldValue, form, field)
    yield notation.mark(f"Field {' '.join(label.split())}", state.strip() or "(empty)")


def _string(function: Any, *arguments: Any) -> str:
    """Call one of PDFium's functions that fill a buffer with UTF-16."""
    size = function(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    function(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")
