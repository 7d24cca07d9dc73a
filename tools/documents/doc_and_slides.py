"""PowerPoint's files, and those of Word 2003 or earlier, through office_oxide."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import office_oxide

from tools.documents import equations, notation
from tools.documents.notation import Run
from tools.documents.package import Package

Node = dict[str, Any]

_SHIFTS = {"superscript": notation.RAISED, "subscript": notation.LOWERED}
_COUNTING = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}
_MARGINS = ("header", "footer", "first_page_header", "first_page_footer", "even_page_header", "even_page_footer")


def lines(data: bytes, kind: Literal["doc", "ppt", "pptx"], marks: Sequence[list[str]] = ()) -> Iterator[str]:
    """`marks` are lines to add to each slide."""
    try:
        sections = office_oxide.Document.from_bytes(data, kind).to_ir()["sections"]
    except office_oxide.OfficeOxideError as error:
        is_locked = "encrypt" in str(error).lower() or "password" in str(error).lower()
        sys.exit(notation.ENCRYPTED if is_locked else notation.BROKEN)
    for number, section in enumerate(sections, 1):
        if kind != "doc":
            yield notation.heading("Slide", number, len(sections), is_hidden=bool(section.get("hidden")))
        yield from _blocks(section["elements"])
        if number <= len(marks):
            yield from marks[number - 1]
        if notes := " ".join(_blocks(section.get("speaker_notes") or [])):
            yield notation.mark("Notes", notes)
        for margin in filter(section.get, _MARGINS):
            if text := " ".join(_blocks(section[margin]["content"])):
                yield notation.mark(margin.rpartition("_")[2].title(), text)
    if kind == "doc":
        yield (
            "[In this old format, a letter in the Symbol font may show as a Latin one, such as m for µ, "
            "and the boxes of forms are left out. A .docx copy has both.]"
        )


def equations_of(package: Package, part: str) -> list[list[str]]:
    """Spell each slide's equations. In its text they have only their characters, so that a power looks like a digit."""
    relations, slides = package.relations(part), []
    for entry in package.tree(part).iterfind("sldIdLst/sldId"):
        targets = [relations[name].target for key, name in entry.items() if key.endswith("}id") and name in relations]
        found = (each for target in targets for each in package.tree(target).iter("oMath"))
        slides.append([notation.mark("Equation, whose form is lost above", equations.spelled(each)) for each in found])
    return slides


def _blocks(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        kind = node["type"]
        if kind in ("paragraph", "heading"):
            text = notation.line_of(map(_run, node["content"]))
            if text.strip():
                yield f"{'#' * node['level']} {text}" if kind == "heading" else text
        elif kind == "list":
            yield from _list(node)
        elif kind == "table":
            yield from _table(node)
        elif kind == "image":
            yield notation.mark("Picture", node.get("alt_text") or "")
        elif kind in ("footnote", "endnote"):
            name = "Comment" if "comment" in (node.get("marker") or "").lower() else kind.title()
            yield notation.mark(name, " ".join(_blocks(node["content"])))
        elif isinstance(node.get("content"), list):
            yield from _blocks(node["content"])
        elif isinstance(node.get("content"), str):
            yield node["content"]


def _run(node: Node) -> Run:
    if node["type"] == "line_break":
        return Run("\n")
    if node["type"] != "text":
        return Run(notation.mark(node["type"].removesuffix("_ref").title()))
    text = notation.in_font(node["text"], node.get("font_name") or "")
    if node.get("hyperlink") and node["hyperlink"] != text:
        text = f"[{text}]({node['hyperlink']})"
    return Run(text, _SHIFTS.get(node.get("vertical_align", ""), ""), bool(node.get("strikethrough")))


def _list(node: Node) -> Iterator[str]:
    for number, item in enumerate(node["items"], node.get("start_number") or 1):
        label = "-"
        if node.get("ordered"):
            label = notation.counted(number, _COUNTING.get(node.get("style", ""), "1")) + "."
        if text := "\n".join(_blocks(item["content"])):
            yield f"{label} {text}"
        if item.get("nested"):
            yield from (f"  {line}" for line in _list(item["nested"]))


def _table(node: Node) -> Iterator[str]:
    covered: set[tuple[int, int]] = set()  # By a cell that spans rows or columns, which is listed only once.
    for number, row in enumerate(node["rows"]):
        texts: list[str] = []
        for cell in row["cells"]:
            while (number, len(texts)) in covered:
                texts.append("")
            for down in range(cell["row_span"]):
                covered.update((number + down, len(texts) + across) for across in range(cell["col_span"]))
            texts.append("\n".join(_blocks(cell["content"])))
        yield notation.table_row(texts)
