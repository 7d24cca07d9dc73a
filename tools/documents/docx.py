"""A Word document, as it reads with its tracked changes accepted, and with what they delete marked."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tools.documents import equations, notation
from tools.documents.notation import Run
from tools.documents.package import Package, Relation, is_on, value

_SHIFTS = {"superscript": notation.RAISED, "subscript": notation.LOWERED}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_COUNTING = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_NOTES = {"footnoteReference": "footnote", "endnoteReference": "endnote", "commentReference": "comment"}
_LINK_FIELD = re.compile(r'\s*HYPERLINK\s+"([^"]+)"')
_LEAST_SHIFT = 4
"""In half points. Less only lines a character up."""


class Styles:
    def __init__(self, part: Element) -> None:
        self._by_id = {style.get("styleId", ""): style for style in part.iter("style")}

    def chain(self, name: str) -> list[Element]:
        """List a style and those that it is based on."""
        found: list[Element] = []
        while name in self._by_id and self._by_id[name] not in found:
            found.append(self._by_id[name])
            name = value(found[-1], "basedOn")
        return found


def _nearest(holders: list[Element], path: str) -> Element:
    """Pick the first of an element and its styles that sets a property."""
    return next((holder for holder in holders if holder.find(path) is not None), holders[0])


class Numbering:
    """Counts the items of lists, since Word saves no numbers."""

    def __init__(self, part: Element) -> None:
        self._lists = {each.get("numId"): each for each in part.findall("num")}
        self._patterns = {each.get("abstractNumId"): each for each in part.findall("abstractNum")}
        self._counts: dict[str, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

    def next_label(self, list_id: str, depth: int) -> str:
        if list_id not in self._lists:
            return ""
        own = self._lists[list_id]
        pattern = value(own, "abstractNumId")
        stated = [*self._patterns.get(pattern, ()), *own.iter("lvl")]
        levels = {int(level.get("ilvl", 0)): level for level in stated if level.tag == "lvl"}
        if depth not in levels or value(levels[depth], "numFmt") == "bullet":
            return "- "

        def start(at: int) -> int:
            return int(value(levels.get(at, own), "start") or 1)

        counts = {at: count for at, count in self._counts.get(pattern, {}).items() if at <= depth}
        counts[depth] = counts.get(depth, start(depth) - 1) + 1
        restart = value(own, f"lvlOverride[@ilvl='{depth}']/startOverride")
        if restart and (list_id, depth) not in self._begun:
            counts[depth] = int(restart)
        self._begun.add((list_id, depth))
        self._counts[pattern] = counts

        def number(found: re.Match[str]) -> str:
            at = int(found[1]) - 1
            style = _COUNTING.get(value(levels.get(at, own), "numFmt"), "1")
            return notation.counted(counts.setdefault(at, start(at)), style)

        return re.sub(r"%(\d)", number, value(levels[depth], "lvlText")) + " "


class Document:
    def __init__(self, package: Package, part: str, top: Element) -> None:
        self._package, self._part, self._top = package, part, top
        self._styles = Styles(package.related_tree(part, "styles"))
        self._numbering = Numbering(package.related_tree(part, "numbering"))
        self._links = package.relations(part)
        self._notes: dict[tuple[str, str | None], tuple[Element, dict[str, Relation]]] = {}
        for kind in _NOTES.values():
            for notes in package.related(part, f"{kind}s"):
                links = package.relations(notes)
                self._notes |= {(kind, note.get("id")): (note, links) for note in package.tree(notes).iter(kind)}

    def lines(self) -> Iterator[str]:
        yield from self._blocks(self._top)
        for kind in ("header", "footer"):
            marks = []
            for part in self._package.related(self._part, kind):
                self._links = self._package.relations(part)
                marks.append(" ".join(self._blocks(self._package.tree(part))))
            yield from (notation.mark(kind.title(), text) for text in dict.fromkeys(marks) if text)

    def _blocks(self, holder: Element) -> Iterator[str]:
        for element in holder:
            if element.tag == "p":
                yield from filter(str.strip, [self._paragraph(element)])
            elif element.tag == "tr":
                row = notation.table_row(list(self._cells(element)))
                yield notation.mark("Deleted", row) if is_on(element, "trPr/del") else row
            elif element.tag == "sdt" and element.find("sdtContent/p") is not None:
                yield from _in_field(element, list(self._blocks(element)))
            elif element.tag == "altChunk":
                yield notation.mark("Embedded document")
            elif element.tag != "Fallback":
                yield from self._blocks(element)

    def _cells(self, row: Element) -> Iterator[str]:
        yield from [""] * int(value(row, "trPr/gridBefore") or 0)
        for element in row:
            if element.tag == "tc":
                is_merged = element.find("tcPr/vMerge") is not None and value(element, "tcPr/vMerge") != "restart"
                yield notation.MERGED_UP if is_merged else "\n".join(self._blocks(element))
                yield from [""] * (int(value(element, "tcPr/gridSpan") or 1) - 1)
            elif element.tag == "sdt":
                for text in self._cells(element):
                    yield "".join(_in_field(element, [text])) if text else ""
            else:
                yield from self._cells(element)

    def _paragraph(self, paragraph: Element) -> str:
        styles = self._styles.chain(value(paragraph, "pPr/pStyle"))
        holders = [paragraph, *styles]
        depth = int(value(_nearest(holders, "pPr/numPr/ilvl"), "pPr/numPr/ilvl") or 0)
        label = ""
        if not is_on(paragraph, "pPr/rPr/del"):
            label = self._numbering.next_label(value(_nearest(holders, "pPr/numPr/numId"), "pPr/numPr/numId"), depth)
        _state_shifts(paragraph)
        text = notation.line_of(self._runs(paragraph, styles))
        if not text.strip():
            return ""
        level = re.fullmatch(r"heading (\d)", value(styles[0], "name").lower()) if styles else None
        if level:
            return f"{'#' * int(level[1])} {label}{text}"
        return f"{'  ' * depth}{label}{text}"

    def _runs(self, holder: Element, styles: list[Element]) -> Iterator[Run]:
        for element in holder:
            if element.tag == "r":
                yield from self._run(element, styles)
            elif element.tag == "oMath":
                yield Run(notation.mark("Equation", equations.spelled(element)))
            elif element.tag in ("del", "moveFrom"):
                deleted = notation.line_of(self._runs(element, styles))
                yield Run(notation.mark("Deleted", deleted) if deleted.strip() else "")
            elif element.tag == "hyperlink" and element.get("id") in self._links:
                text, address = notation.line_of(self._runs(element, styles)), self._links[element.attrib["id"]].target
                if element.get("anchor"):
                    address += f"#{element.get('anchor')}"
                yield Run(text if text == address else f"[{text}]({address})")
            elif element.tag == "sdt":
                yield from self._field(element, styles)
            elif element.tag not in ("pPr", "Fallback"):
                yield from self._runs(element, styles)

    def _field(self, field: Element, styles: list[Element]) -> Iterator[Run]:
        kind, runs = _kind_of_field(field), list(self._runs(field, styles))
        if kind:
            yield Run(notation.mark(kind, notation.line_of(runs)))
        else:
            yield from runs

    def _run(self, run: Element, styles: list[Element]) -> Iterator[Run]:
        holders = [run, *self._styles.chain(value(run, "rPr/rStyle")), *styles]
        font = value(_nearest(holders, "rPr/rFonts[@ascii]"), "rPr/rFonts", "ascii")
        shift = _SHIFTS.get(value(_nearest(holders, "rPr/vertAlign"), "rPr/vertAlign"), "")
        strike, double, hidden = (
            is_on(_nearest(holders, path), path) for path in ("rPr/strike", "rPr/dstrike", "rPr/vanish")
        )
        for element in run:
            if element.tag in ("t", "delText"):
                text = notation.in_font(element.text or "", font)
            elif element.tag == "sym":
                text = notation.in_font(chr(int(element.get("char", "F0FF"), 16)), element.get("font", ""))
            elif element.tag in _CHARACTERS:
                text = _CHARACTERS[element.tag]
            else:
                yield Run(self._object(element, styles))
                continue
            yield Run(text, shift, strike or double, hidden)

    def _note(self, kind: str, note_id: str | None) -> str:
        """Each part of the file numbers its links by itself."""
        outer = self._links
        note, self._links = self._notes.pop((kind, note_id), (Element(kind), outer))
        text = " ".join(self._blocks(note))
        self._links = outer
        return notation.mark(kind.title(), text)

    def _object(self, element: Element, styles: list[Element]) -> str:
        """Spell a part of a run that is no character."""
        if element.tag in _NOTES:
            return self._note(_NOTES[element.tag], element.get("id"))
        if element.tag == "instrText" and (link := _LINK_FIELD.match(element.text or "")):
            return notation.mark("Link", link[1])
        if element.tag == "fldChar":
            return _old_field(element)
        if element.tag == "ruby":
            texts = {each.tag: notation.line_of(self._runs(each, styles)) for each in element}
            return f"{texts.get('rubyBase', '')}({texts.get('rt', '')})"
        if element.tag == "AlternateContent":
            return "".join(self._object(each, styles) for each in element.findall("Choice/*"))
        if element.tag not in ("drawing", "pict", "object"):
            return ""
        if boxes := element.findall(".//txbxContent"):
            return "".join(notation.mark("Text box", " ".join(self._blocks(each))) for each in boxes)
        if element.tag == "object":
            return notation.mark("Embedded object")
        if chart := self._links.get(value(element, ".//chart", "id")):
            return notation.mark("Chart", "; ".join(map(_series, self._package.tree(chart.target).iter("ser"))))
        return notation.mark("Picture", value(element, ".//docPr", "descr"))


def _kind_of_field(field: Element) -> str:
    """An empty field shows a prompt or an example, which is not its value."""
    label = value(field, "sdtPr/alias")
    if is_on(field, "sdtPr/showingPlcHdr"):
        return f"Empty field {label}".strip()
    return f"Field {label}" if label else ""


def _in_field(field: Element, lines: list[str]) -> list[str]:
    """A field may hold whole chapters, which keep their lines."""
    kind = _kind_of_field(field)
    if not kind:
        return lines
    if len(lines) > 1:
        return [notation.mark(kind), *lines, "[End of the field]"]
    return [notation.mark(kind, "".join(lines))]


def _state_shifts(paragraph: Element) -> None:
    """Text that is placed above or below the rest of its paragraph reads as a power or an index does."""
    if paragraph.find("r/rPr/position") is None:
        return
    heights = {}
    for run in paragraph.iterfind("r[t]"):
        stated = value(run, "rPr/position")
        heights[run] = int(stated) if re.fullmatch(r"-?\d+", stated) else 0
    line = next(iter(heights.values()), 0)
    for run, height in heights.items():
        properties = run.find("rPr")
        if height and abs(height - line) >= _LEAST_SHIFT and properties is not None:
            properties.append(Element("vertAlign", val="superscript" if height > line else "subscript"))


def _series(series: Element) -> str:
    """Spell a chart's series as `Sales: May 3, June 4`."""
    names = {point.get("idx"): point.findtext("v", "") for point in series.iterfind("cat//pt")}
    points = (f"{names.get(each.get('idx'), '')} {each.findtext('v', '')}" for each in series.iterfind("val//pt"))
    return f"{series.findtext('tx//v', '')}: {', '.join(points)}"


def _old_field(field: Element) -> str:
    """Give the state of a box or a list in a form. What is typed into a form is ordinary text."""
    if field.find("ffData/checkBox") is not None:
        state = "default" if field.find("ffData/checkBox/checked") is None else "checked"
        return notation.box(is_on(field, f"ffData/checkBox/{state}"))
    choices = [each.get("val", "") for each in field.iter("listEntry")]
    chosen = int(value(field, "ffData/ddList/result") or 0)
    return "".join(choices[chosen : chosen + 1])
