"""Reading and searching PDF, Office and notebook files."""

import json
import re

import pytest

from hermesbridge.lib import bounded
from tests.support import documents
from tools.documents import conversion, converter


@pytest.fixture
def text_of(reader, write):
    def text_of(name, data, **more):
        write(name, data)
        return re.sub(r"(?m)^\d+\t", "", reader("read", paths=name, **more)).splitlines()

    return text_of


def test_a_pdf_has_page_marks_and_pages_like_any_file(text_of, reader):
    data = documents.pdf("Café: 5 €\nsecond", "", "last")
    assert text_of("Report.PDF", data) == [
        *("[Page 1 of 3]", "Café: 5 €", "second"),
        *("[Page 2 of 3]", "[This page has no text. It is scanned, or blank.]"),
        *("[Page 3 of 3]", "last"),
    ]
    assert reader("read", paths="Report.PDF", start_line=-1) == "7\tlast"
    assert reader("read", paths="Report.PDF", max_bytes=20).endswith("Go on with start_line=2.]")
    assert text_of("download", data)[1] == "Café: 5 €"
    assert text_of("Report.PDF", documents.pdf("saved again"))[1] == "saved again"


def test_office_files_have_sheet_and_slide_marks(text_of):
    assert text_of("a.docx", documents.docx("One", "Zwölf")) == ["One", "", "Zwölf"]
    slides = ["[Slide 1 of 3]", "first", "[Slide 2 of 3]", "[Slide 3 of 3]", "third"]
    assert text_of("a.pptx", documents.pptx("first", "", "third")) == slides
    book = text_of("a.xlsx", documents.xlsx(Sales=[["item", "n"], ["tea", "=1+1"]], Empty=[], _Old=[["kept"]]))
    assert [line for line in book if line.startswith("[")] == [
        *("[Sheet 1 of 3: Sales]", "[Sheet 2 of 3: Empty]", "[Sheet 3 of 3, hidden: _Old]"),
        "[Some formulas have no saved value, and show as empty cells.]",
    ]
    assert {"| item | n |", "| tea |  |", "| kept |"} <= set(book)


def test_text_outside_the_body_is_not_left_out(text_of):
    assert text_of("form.pdf", documents.pdf("Name:", typed="Ada")) == ["[Page 1 of 1]", "Name:", "Ada"]
    data = documents.docx("Body")
    for part in ("header1", "comments"):
        data = documents.with_part(data, f"word/{part}.xml", f"<x><p><r><t>In </t></r><r><t>{part}</t></r></p><p/></x>")
    assert text_of("a.docx", data) == ["Body", "[Header] In header1", "[Comment] In comments"]


def test_a_chart_sheet_does_not_spoil_its_workbook(text_of):
    data = documents.with_part(
        documents.xlsx(Chart=[], Sales=[["tea"]]), "xl/worksheets/worksheet1.xml", "<chartsheet/>"
    )
    book = text_of("a.xlsx", data)
    assert (book[:2], book[-1]) == (["[Sheet 1 of 2: Chart]", converter.UNREADABLE], "| tea |")


def test_a_notebook_gives_its_cells_without_base64(text_of):
    picture = "iVBORw0KGgo" * 1000
    outputs = [
        {"output_type": "stream", "text": ["1\n", "2\n"]},
        {"output_type": "display_data", "data": {"image/png": picture, "text/plain": ["<Figure>"]}},
        {"output_type": "error", "traceback": ["\x1b[31mKeyError\x1b[0m"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": f"![](data:image/png;base64,{picture})"},
        {"cell_type": "code", "source": ["a = 1\n", 'plot("a")'], "outputs": outputs},
    ]
    data = json.dumps({"cells": cells}, indent=1)
    assert text_of("n.ipynb", data)[:-1] == [
        *("[Cell 1 of 2: markdown]", "![](data:image/png;…)", "[Cell 2 of 2: code]", "a = 1", 'plot("a")'),
        *("[Output]", "1", "2", "[Output. Left out: image/png]", "<Figure>", "[Output]", "KeyError"),
    ]
    assert text_of("n.ipynb", data, encoding="utf-8") == data.splitlines()
    conflict, note = text_of("n.ipynb", "<<<<<<< HEAD\n")
    assert (conflict, "is broken" in note) == ("<<<<<<< HEAD", True)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.pdf", documents.pdf("", ""), "scanned"),
        ("a.pdf", documents.pdf("text", encrypted=True), "encrypted"),
        ("a.pdf", documents.pdf("text")[:60], "broken"),
        ("a.docx", documents.docx("text")[:200], "broken"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_document_with_no_text_says_why(reader, write, name, data, cause):
    write(name, data)
    refusal = reader.refusal("read", paths=name)
    assert (refusal.code, cause in refusal.cause) == ("unreadable_document", True)


def test_text_that_is_named_as_a_document_is_shown(text_of):
    line, note = text_of("export.xls", "a;b\n")
    assert (line, "plain text" in note) == ("a;b", True)


@pytest.mark.parametrize(
    ("module", "limit"), [(conversion, "MAX_SECONDS"), (conversion, "MAX_BYTES"), (bounded, "MAX_MEMORY_BYTES")]
)
def test_a_conversion_is_bounded(reader, write, monkeypatch, module, limit):
    write("a.pdf", documents.pdf(*[limit] * 200))
    monkeypatch.setattr(module, limit, 0)
    assert reader.refusal("read", paths="a.pdf").code == "too_large"


def test_the_converter_imports_nothing_from_the_project(text_of, project, write, monkeypatch):
    write("pypdfium2.py", "raise SystemExit(1)")
    monkeypatch.chdir(project)
    assert text_of("a.pdf", documents.pdf("its own library"))[1] == "its own library"
