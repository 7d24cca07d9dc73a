"""Reading and searching PDF, Office and notebook files."""

import gzip
import json
import re
from pathlib import Path

import pytest

from hermesbridge.lib import bounded
from tests.support import documents
from tools.documents import cells, conversion, notation

SAMPLES = Path(__file__).with_name("samples")
"""make_samples.py has the values that were written."""
LETTER = [
    *("# Dosage", "Take 10³ of H₂O", "Symbol 20µg", "Font 30µg", "Range 5-7, a_b * 2 <c>", "Price ~~90~~ 80"),
    *("Pay [Deleted: 100]200", "Agreed ☒", "Insured ☒", "Remarked[Comment: Check this]"),
    *("1. First step", "2. Second step", "| item | cost |", "| tea | -75 |", "[Picture]", "The end"),
    "[Header: Top of each page]",
]
BOOK = [
    "[Sheet 1 of 2: Sales]",
    "B3: loss | C3: -75 [Comment: Check this] | E3 (hidden): aside | G3: [Picture]",
    *("B4: share | C4: 12.5%", "B5: day | C5: 2024-02-01", "B6: price | C6: 1234.567 €", "B7: code | C7: 00501"),
    *("B8: spent | C8: 36:00:00", "B9: paid | C9: TRUE", "B10: two<br>lines | C10: a \\| b"),
    *("B11: sum | C11: =70+5 [Not calculated]", "B12 (hidden): secret | C12 (hidden): 7", "B13: 10³", "B14: wide"),
    *("[Merged: B14:C14]", "[Sheet 2 of 2, hidden: Old]", "A1: kept"),
]


@pytest.fixture
def text_of(reader, write):
    def text_of(name, data, **more):
        write(name, data)
        return re.sub(r"(?m)^\d+\t", "", reader("read", paths=name, **more)).splitlines()

    return text_of


@pytest.fixture
def sample(text_of):
    return lambda name: text_of(name, (SAMPLES / name).read_bytes())


def with_lines(lines, changed):
    return [changed.get(number, line) for number, line in enumerate(lines)]


def test_a_letter_says_what_was_written(sample):
    assert sample("letter.docx") == LETTER
    assert sample("letter.odt") == with_lines(
        LETTER, {4: "Range 5\u20117, a_b * 2 <c>", 9: "[Comment: Check this]Remarked"}
    )
    *old, warning = sample("letter.doc")
    assert {LETTER[1], "Symbol 20[Symbol, probably µ]g", "Pay 200", *LETTER[10:]} <= set(old)
    assert "m for µ" in warning


def test_a_workbook_says_what_was_written(sample):
    assert sample("book.xlsx") == BOOK
    # LibreOffice kept the 0 that it was given, and saves a truth as a formula.
    assert sample("book.ods") == with_lines(
        BOOK, {7: "B9: paid | C9: 1 [Shown as: TRUE] [=TRUE()]", 9: "B11: sum | C11: 0 [=70+5]"}
    )
    *old, warning = sample("book.xls")
    assert old == with_lines(BOOK, {1: BOOK[1].removesuffix(" | G3: [Picture]"), 9: "B11: sum | C11: 0"})
    assert "only its saved value" in warning


@pytest.mark.parametrize("name", ["slides.pptx", "slides.odp"])
def test_slides_say_what_was_written(sample, name):
    lines = [line.lstrip("# ").replace(": image.png", "") for line in sample(name)]
    assert set(lines[:5]) == {"[Slide 1 of 2]", "Growth", "- Take 10³", "[Picture]", "[Notes: Speak slowly]"}
    assert lines[5:] == ["[Slide 2 of 2, hidden]", "Spare", "| item | cost |", "| tea | -75 |"]


def test_a_slides_equation_keeps_its_power(text_of):
    power = "<oMath><sSup><e><r><t>10</t></r></e><sup><r><t>3</t></r></sup></sSup></oMath>"
    data = documents.with_part(documents.pptx("one", "two"), "ppt/slides/slide2.xml", f"<sld>{power}</sld>")
    assert text_of("a.pptx", data)[2:] == ["[Slide 2 of 2]", "[Equation, whose form is lost above: 10^(3)]"]


def test_old_slides_say_what_was_written(text_of):
    lines = text_of("slides.ppt", gzip.decompress((SAMPLES / "slides.ppt.gz").read_bytes()))
    assert lines[2:6] == ["Take 10³", "[Picture]", "[Notes: Speak slowly]", "[Slide 2 of 2, hidden]"]


def test_a_pdf_keeps_powers_and_units_and_owns_up_to_doubtful_order(sample):
    letter = sample("letter.pdf")
    assert letter[3:6] == [LETTER[1], "Symbol 20[Symbol, probably µ]g", "Font 30µg"]
    assert letter[-1] == "[This page has pictures.]"
    assert sample("printed.pdf")[1:3] == [notation.OUT_OF_ORDER, LETTER[1]]


def test_a_form_gives_each_field_with_its_label_and_state(sample):
    assert sample("form.pdf")[-4:] == [
        '[Field Text1, after "Name:": (empty)]',
        '[Field Town of birth, after "Town:": Zürich]',
        '[Field Box1, after "Insured:": ☒]',
        '[Field Box2, after "Smoker:": ☐]',
    ]


def test_a_workbook_is_read_as_what_it_is(text_of):
    theme = documents.docx("Excel keeps a theme as a zip inside the file.")
    assert text_of("a.xls", (SAMPLES / "book.xls").read_bytes() + theme.ljust(4096, b"\0"))[2] == BOOK[2]
    assert text_of("b.xls", documents.xlsx("books/main.xml", Sales=[["tea"]])) == ["[Sheet 1 of 1: Sales]", "A1: tea"]


@pytest.mark.parametrize(
    ("number", "code", "text"),
    [
        (-75, "#,##0.00;(#,##0.00)", "-75"),
        (-75, '0 "CR";0 "DR"', "-75"),
        (0.1 + 0.2, "General", "0.3"),
        (0.07, "0%", "7%"),
        (12, '0"%"', "12 %"),
        (1.5e-12, "0.00E+00", "1.5E-12"),
        (2_500_000, '0.0,,"M"', "2500000"),
        (9.5, "_-[$£-809]* #,##0.00_-;\\-[$£-809]* #,##0.00_-", "9.5 £"),
        (3, '0 "days"', "3 days"),
        (45323.75, "[$-409]m/d/yy h:mm AM/PM", "2024-02-01 18:00:00"),
        (0.5, "h:mm", "12:00:00"),
        (-1, "yyyy", "-1"),
        (0, "yyyy-mm-dd", "0"),
        (1.5, "h:mm", "36:00:00"),
        (12, '"INV-"0000', "INV-0012"),
        (2024, '"FY"0', "FY2024"),
        (12345678, "000-00-0000", "012-34-5678"),
        (1234, "00000\\-0000", "00000-1234"),
        (1234567, "00000", "1234567"),
        (-5, "00000", "-5"),
        (2.5, "000", "2.5"),
        (5, "#,##0.00 zł", "5 zł"),
        (0, '"Yes";;"No"', "0 [Shown as: No]"),
        (0, '0;-0;"-"', "0"),
    ],
)
def test_no_format_changes_a_number(number, code, text):
    assert cells.formatted(float(number), code, from_1904=False) == text


def test_a_cells_font_and_a_shared_formula_are_kept(text_of):
    fonts = '<fonts><font/><font><name val="Symbol"/></font><font><strike/></font></fonts>'
    styles = f'<styleSheet>{fonts}<cellXfs><xf/><xf fontId="1"/><xf fontId="2"/></cellXfs></styleSheet>'
    row = '<c s="1" t="inlineStr"><is><t>m</t></is></c><c s="2"><v>90</v></c>'
    row += '<c><f t="shared" si="0">B1*2</f><v>180</v></c><c><f t="shared" si="0"/><v>360</v></c>'
    related = '<R Id="r1" Type="/worksheet" Target="/one.xml"/><R Id="r2" Type="/styles" Target="styles.xml"/>'
    data = documents.with_part(documents.xlsx(Sales=[]), "xl/_rels/workbook.xml.rels", f"<top>{related}</top>")
    data = documents.with_part(data, "xl/styles.xml", styles)
    data = documents.with_part(data, "one.xml", f"<worksheet><row>{row}</row></worksheet>")
    assert text_of("a.xlsx", data)[1] == "A1: µ | B1: ~~90~~ | C1: 180 [=B1*2] | D1: 360 [=as in C1]"


def test_a_text_that_is_too_long_is_cut_between_lines(text_of):
    data = json.dumps({"cells": [{"cell_type": "raw", "source": "1234567890" * 100 + "\n"}] * 9000})
    last, mark = text_of("n.ipynb", data, start_line=-2)
    assert (last.startswith("[Cell") or len(last) == 1000, mark) == (True, notation.TEXT_CUT)


def test_word_gives_equations_notes_and_the_numbers_of_clauses(text_of):
    def clause(depth, text):
        return f'<p><pPr><numPr><ilvl val="{depth}"/><numId val="1"/></numPr></pPr><r><t>{text}</t></r></p>'

    power = "<sSup><e><r><t>x</t></r></e><sup><r><t>2</t></r></sup></sSup>"
    body = clause(0, "One") + clause(1, "Sub") + clause(0, "Two") + clause(1, "Sub")
    body += f"<p><oMath><f><num>{power}</num><den><r><t>3</t></r></den></f></oMath>"
    body += '<r><footnoteReference id="2"/></r><r><rPr><vanish/></rPr><t>draft</t></r></p>'
    levels = '<lvl ilvl="0"><start val="4"/><lvlText val="%1."/></lvl>'
    levels += '<lvl ilvl="1"><numFmt val="lowerRoman"/><lvlText val="%1(%2)"/></lvl>'
    numbering = f'<abstractNum abstractNumId="0">{levels}</abstractNum><num numId="1"><abstractNumId val="0"/></num>'
    related = "".join(f'<R Id="{k}" Type="/{k}" Target="{k}.xml"/>' for k in ("numbering", "footnotes"))
    data = documents.with_part(documents.docx(), "word/document.xml", f"<document><body>{body}</body></document>")
    for name, xml in {
        "_rels/document.xml.rels": related,
        "numbering.xml": numbering,
        "footnotes.xml": '<footnote id="2"><p><r><t>Roughly</t></r></p></footnote>',
    }.items():
        data = documents.with_part(data, f"word/{name}", f"<top>{xml}</top>")
    assert text_of("a.docx", data) == [
        *("4. One", "  4(i) Sub", "5. Two", "  5(i) Sub"),
        "[Equation: (x^(2))/(3)][Footnote: Roughly][Hidden: draft]",
    ]


def test_a_notebook_of_format_3_is_read(text_of):
    cell = {"cell_type": "code", "input": ["1 + 1"], "outputs": [{"output_type": "pyout", "text": ["2"], "png": "x"}]}
    data = json.dumps({"nbformat": 3, "worksheets": [{"cells": [cell]}]})
    assert text_of("n.ipynb", data) == ["[Cell 1 of 1: code]", "1 + 1", "[Output. Left out: png]", "2"]


def test_progress_does_not_crowd_out_a_notebooks_result(text_of):
    def read(*texts):
        outputs = [{"output_type": "stream", "text": text} for text in texts]
        return text_of("n.ipynb", json.dumps({"cells": [{"cell_type": "code", "outputs": outputs}]}))[2:]

    assert read(*(f"\rstep {n}" for n in range(2000)), "\r\nscore 0.9\n") == ["step 1999", "score 0.9"]
    long = read(*(f"step {n}\n" for n in range(5000)), "score 0.9\n")
    assert (long[0], notation.OUTPUT_CUT in long, long[-1]) == ("step 0", True, "score 0.9")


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
    assert text_of("a.docx", documents.docx("One", "Zwölf")) == ["One", "Zwölf"]
    slides = ["[Slide 1 of 3]", "first", "[Slide 2 of 3]", "[Slide 3 of 3]", "third"]
    assert text_of("a.pptx", documents.pptx("first", "", "third")) == slides
    book = text_of("a.xlsx", documents.xlsx(Sales=[["item", "n"], ["tea", "=1+1"]], Empty=[], _Old=[["kept"]]))
    assert book == [
        *("[Sheet 1 of 3: Sales]", "A1: item | B1: n", "A2: tea | B2: =1+1 [Not calculated]"),
        *("[Sheet 2 of 3: Empty]", "[Sheet 3 of 3, hidden: _Old]", "A1: kept"),
    ]


def test_a_broken_sheet_does_not_spoil_its_workbook(text_of):
    data = documents.with_part(documents.xlsx(Bad=[], Sales=[["tea"]]), "xl/worksheets/worksheet1.xml", "<cut")
    assert text_of("a.xlsx", data) == ["[Sheet 1 of 2: Bad]", notation.UNREADABLE, "[Sheet 2 of 2: Sales]", "A1: tea"]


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
    assert text_of("n.ipynb", data) == [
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


def test_every_cell_of_an_array_that_is_not_calculated_says_so(text_of):
    main = '<workbook><sheets><sheet name="S" id="r1"/></sheets><calcPr fullCalcOnLoad="1"/></workbook>'
    rows = '<row><c><f t="array" ref="A1:A2">C1:C2*2</f><v>0</v></c></row>' + "<row><c><v>0</v></c></row>" * 2
    data = documents.with_part(documents.xlsx(S=[]), "xl/workbook.xml", main)
    data = documents.with_part(data, "xl/worksheets/worksheet1.xml", f"<worksheet>{rows}</worksheet>")
    assert text_of("a.xlsx", data)[1:] == ["A1: =C1:C2*2 [Not calculated]", "A2: =as in A1 [Not calculated]", "A3: 0"]


def test_word_keeps_prompts_apart_from_values_and_gives_each_link_its_own_address(text_of):
    def field(settings, content):
        return f"<sdt><sdtPr>{settings}</sdtPr><sdtContent>{content}</sdtContent></sdt>"

    def said(text):
        return f"<p><r><t>{text}</t></r></p>"

    empty = '<alias val="Sum"/><showingPlcHdr/>'
    body = field(empty, said("100")) + field('<alias val="City"/>', said("Oslo"))
    body += f"<tbl><tr>{field(empty, f'<tc>{said(200)}</tc>')}<tc><tcPr><vMerge/></tcPr><p/></tc></tr></tbl>"
    body += '<p><r><t>10</t></r><r><rPr><position val="8"/></rPr><t>3</t><footnoteReference id="1"/></r></p>'
    body += '<p><r><instrText>HYPERLINK "https://example.org/a"</instrText><t>here</t></r></p>'
    parts = {
        "document.xml": f"<document>{body}</document>",
        "_rels/document.xml.rels": '<top><R Id="r1" Type="/footnotes" Target="notes.xml"/></top>',
        "notes.xml": '<top><footnote id="1"><p><hyperlink id="r1"><r><t>see</t></r></hyperlink></p></footnote></top>',
        "_rels/notes.xml.rels": '<top><R Id="r1" TargetMode="External" Target="https://example.org/b"/></top>',
    }
    data = documents.docx()
    for name, xml in parts.items():
        data = documents.with_part(data, f"word/{name}", xml)
    assert text_of("a.docx", data) == [
        *("[Empty field Sum: 100]", "[Field City: Oslo]", "| [Empty field Sum: 200] | [Merged with the cell above] |"),
        *("10³[Footnote: [see](https://example.org/b)]", "[Link: https://example.org/a]here"),
    ]


def test_opendocument_keeps_boxes_hidden_sections_and_units_apart(text_of):
    def lines_of(name, body):
        content = f"<document><body>{body}</body></document>"
        return text_of(name, documents.with_part((SAMPLES / name).read_bytes(), "content.xml", content))

    covered = "<covered-table-cell/>"
    text = '<p>12<frame><text-box><p>34</p></text-box></frame></p><section display="none"><p>old</p></section>'
    text += f'<table-row><table-cell number-columns-spanned="2"><p>a</p></table-cell>{covered * 2}</table-row>'
    assert lines_of("letter.odt", f"<text>{text}</text>")[:3] == [
        *("12[Text box: 34]", "[Hidden: old]", "| a |  | [Merged with the cell above] |")
    ]
    shown = ("12.0 kg", "00-12", "1.2E+01")
    row = "".join(f'<table-cell value-type="float" value="12"><p>{each}</p></table-cell>' for each in shown)
    sheet = f"<spreadsheet><table><table-row>{row}</table-row></table></spreadsheet>"
    assert lines_of("book.ods", sheet)[1] == "A1: 12 [Shown as: 12.0 kg] | B1: 00-12 | C1: 12"
