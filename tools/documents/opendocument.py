"""A text, spreadsheet or presentation of LibreOffice's."""

import re
import sys
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tools.documents import cells, notation
from tools.documents.notation import Run
from tools.documents.package import Package, value

_CHARACTERS = {"tab": "\t", "line-break": "\n"}
_OBJECTS = {"image": "Picture", "object": "Embedded object", "object-ole": "Embedded object", "plugin": "Media"}
_NOT_SHOWN = ("tracked-changes", "forms", "note-citation", "number", "page-thumbnail", "index-title-template")
_CELLS = ("table-cell", "covered-table-cell")
_MAX_COLUMNS = 16_384


class Document:
    def __init__(self, package: Package) -> None:
        if package.has("META-INF/manifest.xml") and b"encryption-data" in package.read("META-INF/manifest.xml"):
            sys.exit(notation.ENCRYPTED)
        self._content, self._common = package.tree("content.xml"), package.tree("styles.xml")
        self._styles: dict[str, dict[str, str]] = {}
        self._list_styles: dict[str, Element] = {}
        for top in (self._common.find("styles"), self._content.find("automatic-styles")):
            for style in () if top is None else top:
                name = style.get("name", "")
                if style.tag == "list-style":
                    self._list_styles[name] = style
                elif style.tag == "style":
                    own = {key: setting for part in style for key, setting in part.items()}
                    self._styles[name] = self._styles.get(style.get("parent-style-name", ""), {}) | own
        self._fonts = {each.get("name"): each.get("font-family", "") for each in self._content.iter("font-face")}
        self._changes = {each.get("id"): each for each in self._content.iter("changed-region")}
        self._controls = {each.get("id"): each for each in self._content.iterfind(".//form/*")}
        self._counts: dict[str, list[int]] = {}

    def lines(self) -> Iterator[str]:
        [body] = self._content.findall("body/*")
        if body.tag == "spreadsheet":
            sheets = body.findall("table")
            for number, sheet in enumerate(sheets, 1):
                is_hidden = self._style(sheet).get("display") == "false"
                yield notation.heading("Sheet", number, len(sheets), sheet.get("name", ""), is_hidden=is_hidden)
                yield from self._sheet(sheet)
        elif body.tag == "presentation":
            slides = body.findall("page")
            for number, slide in enumerate(slides, 1):
                is_hidden = self._style(slide).get("visibility") == "hidden"
                yield notation.heading("Slide", number, len(slides), is_hidden=is_hidden)
                yield from self._blocks(slide)
        else:
            yield from self._blocks(body)
            for part in self._common.iterfind("master-styles/master-page/*"):
                if text := " ".join(self._blocks(part)):
                    yield notation.mark(part.tag.partition("-")[0].title(), text)

    def _style(self, element: Element) -> dict[str, str]:
        return self._styles.get(element.get("style-name", ""), {})

    def _blocks(self, holder: Element | list[Element]) -> Iterator[str]:
        for element in holder:
            if element.tag in ("p", "h"):
                text = notation.line_of(self._runs(element, self._style(element)))
                if text.strip():
                    yield f"{'#' * int(element.get('outline-level', 1))} {text}" if element.tag == "h" else text
            elif element.tag == "list":
                yield from self._list(element, element.get("style-name", ""), 0)
            elif element.tag == "table-row":
                yield notation.table_row(list(self._cells(element)))
            elif element.tag == "section" and element.get("display") == "none":
                yield from (notation.mark("Hidden", line) for line in self._blocks(list(element)))
            elif element.tag == "frame" and element.find("table") is not None:
                yield from self._blocks(element.findall("table"))  # Beside it lies a picture of it.
            elif element.tag in _OBJECTS:
                yield notation.mark(_OBJECTS[element.tag])
            elif element.tag == "control":
                yield self._control(element)
            elif element.tag in ("annotation", "notes"):
                if text := " ".join(self._blocks(element)):
                    yield notation.mark("Notes" if element.tag == "notes" else "Comment", text)
            elif element.tag not in _NOT_SHOWN and element.get("class") != "page-number":
                yield from self._blocks(element)

    def _cells(self, row: Element) -> Iterator[str]:
        """A covered cell belongs to the one on its left for as far as that reaches, and else to the one above."""
        reach = 0
        for cell in (each for each in row for _ in _repeats(each, "columns")):
            if cell.tag != "covered-table-cell":
                reach = int(cell.get("number-columns-spanned", 1))
                yield "\n".join(self._blocks(cell))
            else:
                yield "" if reach > 0 else notation.MERGED_UP
            reach -= 1

    def _list(self, items: Element, style: str, depth: int) -> Iterator[str]:
        counts = self._counts.setdefault(style, [])
        goes_on = items.get("continue-numbering") == "true" or items.get("continue-list")
        if not goes_on and not depth:
            counts.clear()
        levels = list(self._list_styles.get(style, ()))
        for item in items:
            label = "- "
            if item.tag == "list-header" or (len(item) and item[0].tag == "list"):
                label = ""
            elif depth < len(levels) and levels[depth].get("num-format"):
                label = _next_label(item, levels, counts, depth)
            for part in item:
                if part.tag == "list":
                    yield from self._list(part, part.get("style-name", style), depth + 1)
                    continue
                for line in self._blocks([part]):
                    yield f"{'  ' * depth}{label}{line}"
                    label = ""

    def _runs(self, holder: Element, style: dict[str, str]) -> Iterator[Run]:
        yield self._run(re.sub(r"[ \t\r\n]+", " ", holder.text or ""), style)
        for element in holder:
            if element.tag == "s":
                yield self._run(" " * min(int(element.get("c", 1)), 100), style)
            elif element.tag in _CHARACTERS:
                yield Run(_CHARACTERS[element.tag])
            elif element.tag == "a":
                text, address = notation.line_of(self._runs(element, style)), element.get("href", "")
                yield Run(text if text == address or address.startswith("#") else f"[{text}]({address})")
            elif element.tag == "note":
                yield Run(notation.mark(element.get("note-class", "note").title(), " ".join(self._blocks(element))))
            elif element.tag in ("change", "change-start"):
                yield Run(self._deleted(element))
            elif element.tag == "fieldmark" and "CHECKBOX" in element.get("type", ""):
                yield Run(notation.box(value(element, "param[@name='Checkbox_Checked']", "value") == "true"))
            elif element.tag == "ruby-text":
                yield Run(f"({''.join(element.itertext())})")
            elif element.tag in ("custom-shape", "rect", "ellipse", "g") or element.find("text-box") is not None:
                text = " ".join(self._blocks([element]))
                yield Run(notation.mark("Text box", text) if text else "")
            elif element.tag in ("annotation", "control", "frame"):
                yield Run(" ".join(self._blocks([element])))
            elif element.tag not in _NOT_SHOWN:
                yield from self._runs(element, style | self._style(element))
            yield self._run(re.sub(r"[ \t\r\n]+", " ", element.tail or ""), style)

    def _run(self, text: str, style: dict[str, str]) -> Run:
        font = self._fonts.get(style.get("font-name"), style.get("font-family", ""))
        position, shift = style.get("text-position", "0%").split()[0], ""
        if position == "sub" or position.startswith("-"):
            shift = notation.LOWERED
        elif position.strip("0%."):
            shift = notation.RAISED
        is_struck = style.get("text-line-through-style", "none") != "none"
        return Run(notation.in_font(text, font), shift, is_struck, style.get("display") == "none")

    def _deleted(self, place: Element) -> str:
        change = self._changes.pop(place.get("change-id"), place)
        text = " ".join(self._blocks(change.findall("deletion/p") + change.findall("deletion/h")))
        return notation.mark("Deleted", text) if text else ""

    def _control(self, place: Element) -> str:
        field = self._controls.get(place.get("control"), place)
        state = field.get("current-value") or value(field, "option[@current-selected='true']", "label")
        if field.tag in ("checkbox", "radio"):
            state = notation.box(field.get("current-state") == "checked" or field.get("current-selected") == "true")
        return notation.mark(f"Field {field.get('label') or field.get('name', '')}", state or "(empty)")

    def _sheet(self, sheet: Element) -> Iterator[str]:
        visible = [_is_visible(column) for column in sheet.iter("table-column") for _ in _repeats(column, "columns")]
        hidden_columns = {index for index, is_visible in enumerate(visible) if not is_visible}
        yield from self._blocks(sheet.findall("shapes"))
        merged, number = [], 1
        for row in sheet.iter("table-row"):
            texts: dict[int, str] = {}
            column = 0
            for cell in (each for each in row if each.tag in _CELLS):
                repeats = _repeats(cell, "columns")
                if text := self._cell(cell):
                    texts |= {column + each: text for each in repeats}
                wide, high = (int(cell.get(f"number-{way}-spanned", 1)) - 1 for way in ("columns", "rows"))
                if wide or high:
                    last = f"{cells.column_name(column + wide)}{number + high}"
                    merged.append(f"{cells.column_name(column)}{number}:{last}")
                column += len(repeats)
            repeats = _repeats(row, "rows")
            for each in repeats if texts else ():
                yield cells.row(number + each, texts, hidden_columns, is_hidden=not _is_visible(row))
            number += len(repeats)
        if merged:
            yield notation.mark("Merged", ", ".join(merged))

    def _cell(self, cell: Element) -> str:
        kind, shown = cell.get("value-type"), "\n".join(self._blocks(cell.findall("p")))
        if kind in ("float", "currency") and "value" in cell.attrib:
            text = _number(cell, shown)
        elif kind == "percentage":
            text = f"{cells.plain(float(cell.get('value', 0)), times=100)}%"
        elif kind == "date":
            text = cell.get("date-value", shown).replace("T", " ")
        elif kind == "boolean":
            text = cell.get("boolean-value", shown).upper()
        elif kind == "time":
            text = re.sub(r"PT0?(\d+)H(\d\d)M([\d.]+)S", r"\1:\2:\3", cell.get("time-value", shown))
        else:
            text = shown or cell.get("string-value", "")
        if formula := cell.get("formula"):
            spelled = re.sub(r"\[\.(\$?\w+\$?\d*)(?:(:)\.(\$?\w+\$?\d*))?\]", r"\1\2\3", re.sub(r"^\w+:", "", formula))
            text = cells.with_formula(text, spelled, is_stale=not kind and not len(cell))
        return " ".join([text, *self._blocks([part for part in cell if part.tag != "p"])]).strip()


def _number(cell: Element, shown: str) -> str:
    text = cells.plain(float(cell.attrib["value"]))
    if currency := cell.get("currency") or "".join(re.findall("[$€£¥₹]", shown)):
        return f"{text} {currency}"
    if re.fullmatch(r"\d[\d-]*", shown) and shown.replace("-", "").lstrip("0") == text:  # A code such as 00501.
        return shown
    if re.search(r"%|[^\W\d]", re.sub(r"(?<=\d)E(?=[+-]?\d)", "", shown)):
        return cells.shown_as(text, shown)
    return text


def _next_label(item: Element, levels: list[Element], counts: list[int], depth: int) -> str:
    del counts[depth + 1 :]
    if len(counts) > depth:
        counts[depth] += 1
    counts += [int(level.get("start-value", 1)) for level in levels[len(counts) : depth + 1]]
    counts[depth] = int(item.get("start-value", counts[depth]))
    level = levels[depth]
    numbers = [
        notation.counted(count, each.get("num-format", "1")) for count, each in zip(counts, levels, strict=False)
    ]
    shown = ".".join(numbers[-int(level.get("display-levels", 1)) :])
    return f"{level.get('num-prefix', '')}{shown}{level.get('num-suffix', '')} "


def _repeats(element: Element, way: str) -> range:
    count = int(element.get(f"number-{way}-repeated", 1))
    return range(min(count, _MAX_COLUMNS) if way == "columns" else count)


def _is_visible(element: Element) -> bool:
    return element.get("visibility", "visible") == "visible"
