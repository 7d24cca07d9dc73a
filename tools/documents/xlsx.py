"""An Excel workbook, read a row at a time, so that the start of a very large one can be given."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from xml.etree.ElementTree import Element, ParseError

from tools.documents import cells, notation
from tools.documents.notation import Run
from tools.documents.package import Package, is_on, value

_TRUE = ("1", "true")
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_SHIFTS = {"superscript": notation.RAISED, "subscript": notation.LOWERED}


class Workbook:
    def __init__(self, package: Package, part: str, top: Element) -> None:
        self._package, self._part, self._top = package, part, top
        self._from_1904 = value(self._top, "workbookPr", "date1904") in _TRUE
        # A library that cannot calculate saves 0 for each formula, and asks Excel to do it.
        self._is_stale = value(self._top, "calcPr", "fullCalcOnLoad") in _TRUE
        styles = package.related_tree(part, "styles")
        codes = cells.BUILT_IN_FORMATS | {
            int(each.get("numFmtId", 0)): each.get("formatCode", "") for each in styles.iterfind("numFmts/numFmt")
        }
        self._formats = [codes.get(int(each.get("numFmtId", 0)), "") for each in styles.iterfind("cellXfs/xf")]
        fonts = dict(enumerate(styles.iterfind("fonts/font")))
        cell_fonts = (fonts.get(int(each.get("fontId", 0)), styles) for each in styles.iterfind("cellXfs/xf"))
        self._fonts = [(value(font, "name"), value(font, "vertAlign"), is_on(font, "strike")) for font in cell_fonts]
        self._strings = []
        for strings in filter(package.has, package.related(part, "sharedStrings")):
            for element in package.stream(strings):
                if element.tag == "si":
                    self._strings.append(_text(element))
                    element.clear()
        self._shared_formulas: dict[str, str] = {}
        self._arrays: dict[int, tuple[int, str]] = {}
        """For a column of the sheet, the last row that an array's formula fills, and that formula's cell."""

    def lines(self) -> Iterator[str]:
        sheets, relations = self._top.findall("sheets/sheet"), self._package.relations(self._part)
        for number, sheet in enumerate(sheets, 1):
            is_hidden = sheet.get("state", "visible") != "visible"
            yield notation.heading("Sheet", number, len(sheets), sheet.get("name", ""), is_hidden=is_hidden)
            try:
                yield from self._sheet(relations[sheet.get("id", "")].target)
            except (LookupError, ValueError, ParseError):
                yield notation.UNREADABLE

    def _sheet(self, part: str) -> Iterator[str]:
        beside = self._beside_the_cells(part)
        self._arrays.clear()
        hidden_columns: set[int] = set()
        merged = []
        number = 0
        for element in self._package.stream(part):
            if element.tag == "col" and element.get("hidden") in _TRUE:
                hidden_columns.update(range(int(element.get("min", 1)) - 1, min(int(element.get("max", 0)), 16_384)))
            elif element.tag == "mergeCell":
                merged.append(element.get("ref", ""))
            elif element.tag == "row":
                number = int(element.get("r", number + 1))
                texts = self._texts(element, number)
                for column, marks in beside.pop(number, {}).items():
                    texts[column] = texts.get(column, "") + marks
                yield cells.row(number, texts, hidden_columns, is_hidden=element.get("hidden") in _TRUE)
                element.clear()
        for number, texts in sorted(beside.items()):
            yield cells.row(number, texts, hidden_columns, is_hidden=False)
        if merged:
            yield notation.mark("Merged", ", ".join(merged))

    def _texts(self, row: Element, number: int) -> dict[int, str]:
        texts, column = {}, -1
        for cell in row.findall("c"):
            address = cell.get("r")
            column = _column_of(address.rstrip("0123456789")) if address else column + 1
            text, formula = self._value(cell), cell.find("f")
            style = int(cell.get("s", 0))
            font, shift, is_struck = self._fonts[style] if style < len(self._fonts) else ("", "", False)
            if is_struck or shift or cell.get("t") in ("s", "inlineStr"):
                text = notation.line_of([Run(notation.in_font(text, font), _SHIFTS.get(shift, ""), is_struck)])
            if formula is None and self._is_stale and cell.findtext("v") == "0":
                formula = self._array_at(number, column)
            if formula is not None:
                is_missing = not text and cell.get("t") != "str"
                is_stale = is_missing or (self._is_stale and cell.findtext("v", "") in ("", "0"))
                spelled = self._formula(formula, f"{cells.column_name(column)}{number}")
                text = cells.with_formula(text, spelled, is_stale=is_stale)
            texts[column] = text
        return texts

    def _array_at(self, number: int, column: int) -> Element | None:
        """Only an array's first cell has its formula. Give the others one that refers to it."""
        last, address = self._arrays.get(column, (0, ""))
        return Element("f", si=address) if number <= last else None

    def _formula(self, formula: Element, address: str) -> str:
        group = formula.get("si", address)
        area = re.fullmatch(r"([A-Z]{1,3})\d+:([A-Z]{1,3})(\d+)", formula.get("ref", ""))
        if area and formula.get("t") == "array":
            self._arrays |= dict.fromkeys(range(_column_of(area[1]), _column_of(area[2]) + 1), (int(area[3]), address))
        if formula.text:
            self._shared_formulas[group] = address
            return f"={_unescaped(formula.text)}"
        return f"=as in {self._shared_formulas.get(group, 'another cell')}"

    def _value(self, cell: Element) -> str:
        kind, saved = cell.get("t", "n"), cell.findtext("v")
        if kind == "inlineStr" and not saved:
            return "".join(map(_text, cell.findall("is")))
        if not saved:
            return ""
        if kind == "s":
            return self._strings[int(saved)]
        if kind == "b":
            return "TRUE" if saved in _TRUE else "FALSE"
        if kind != "n":
            return _unescaped(saved)
        style = int(cell.get("s", 0))
        code = self._formats[style] if style < len(self._formats) else ""
        try:
            return cells.formatted(float(saved), code, from_1904=self._from_1904)
        except (ValueError, OverflowError):
            return saved

    def _beside_the_cells(self, part: str) -> dict[int, dict[int, str]]:
        """Give the marks of comments, pictures, charts and text boxes, by row and column."""
        marks: dict[int, dict[int, str]] = defaultdict(lambda: defaultdict(str))
        for comment in self._package.related_tree(part, "comments").iter("comment"):
            address = comment.get("ref", "A1").partition(":")[0]
            letters = address.rstrip("0123456789")
            text = "".join(map(_text, comment.findall("text")))
            marks[int(address[len(letters) :])][_column_of(letters)] += f" {notation.mark('Comment', text)}"
        for anchor in self._package.related_tree(part, "drawing"):
            if anchor.find(".//chart") is not None:
                mark = notation.mark("Chart")
            elif anchor.find(".//pic") is not None:
                mark = notation.mark("Picture")
            else:
                paragraphs = ("".join(each.itertext()) for each in anchor.iter("p"))
                mark = notation.mark("Shape", " ".join(paragraphs))
            marks[int(anchor.findtext(".//from/row", "0")) + 1][int(anchor.findtext(".//from/col", "0"))] += f" {mark}"
        return marks


@cache
def _column_of(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _text(string: Element) -> str:
    runs = [Run(_unescaped(string.findtext("t", "")))]
    for run in string.findall("r"):
        text = notation.in_font(_unescaped(run.findtext("t", "")), value(run, "rPr/rFont"))
        runs.append(Run(text, _SHIFTS.get(value(run, "rPr/vertAlign"), ""), is_on(run, "rPr/strike")))
    return notation.line_of(runs)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
