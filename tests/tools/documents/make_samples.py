"""Writes the files in samples/ again. Needs LibreOffice, Chromium, and a font for Arabic.

uv run --with python-docx --with python-pptx --with xlsxwriter --with reportlab python make_samples.py
"""

import datetime
import gzip
import io
import subprocess
import tempfile
from pathlib import Path

import docx
import pptx
import xlsxwriter
from docx.oxml import parse_xml
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

SAMPLES = Path(__file__).resolve().with_name("samples")
WORD = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:w14="http://schemas.microsoft.com/office/word/2010/wordml"'
)


def picture():
    Image.new("RGB", (4, 4)).save(data := io.BytesIO(), "PNG")
    return data


def letter(path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Top of each page"
    document.add_heading("Dosage", 1)
    line = document.add_paragraph("Take 10")
    line.add_run("3").font.superscript = True
    line.add_run(" of H")
    line.add_run("2").font.subscript = True
    line.add_run("O")
    line = document.add_paragraph("Symbol 20")
    line._p.append(parse_xml(f'<w:r {WORD}><w:sym w:font="Symbol" w:char="F06D"/></w:r>'))
    line.add_run("g")
    line = document.add_paragraph("Font 30")
    line.add_run("m").font.name = "Symbol"
    line.add_run("g")
    line = document.add_paragraph("Range 5")
    line._p.append(parse_xml(f"<w:r {WORD}><w:noBreakHyphen/></w:r>"))
    line.add_run("7, a_b * 2 <c>")
    line = document.add_paragraph("Price ")
    line.add_run("90").font.strike = True
    line.add_run(" 80")
    line = document.add_paragraph("Pay ")
    by = 'w:author="Editor" w:date="2024-01-01T00:00:00Z"'
    line._p.append(parse_xml(f'<w:del {WORD} w:id="8" {by}><w:r><w:delText>100</w:delText></w:r></w:del>'))
    line._p.append(parse_xml(f'<w:ins {WORD} w:id="9" {by}><w:r><w:t>200</w:t></w:r></w:ins>'))
    line = document.add_paragraph("Agreed ")
    box = '<w14:checkbox><w14:checked w14:val="1"/></w14:checkbox>'
    content = "<w:sdtContent><w:r><w:t>☒</w:t></w:r></w:sdtContent>"
    line._p.append(parse_xml(f"<w:sdt {WORD}><w:sdtPr>{box}</w:sdtPr>{content}</w:sdt>"))
    line = document.add_paragraph("Insured ")
    box = '<w:ffData><w:name w:val="Insured"/><w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox></w:ffData>'
    for part in (
        f'<w:fldChar w:fldCharType="begin">{box}</w:fldChar>',
        "<w:instrText> FORMCHECKBOX </w:instrText>",
        '<w:fldChar w:fldCharType="end"/>',
    ):
        line._p.append(parse_xml(f"<w:r {WORD}>{part}</w:r>"))
    document.add_comment(document.add_paragraph("Remarked").runs, "Check this", author="Editor")
    for text in ("First step", "Second step"):
        document.add_paragraph(text, "List Number")
    table = document.add_table(2, 2)
    for cell, text in zip(table._cells, ("item", "cost", "tea", "-75"), strict=True):
        cell.text = text
    document.add_picture(picture())
    document.add_paragraph("The end")
    document.save(path)


def book(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet("Sales")
        rows = [
            ("loss", -75, "0.00;[Red]0.00"),
            ("share", 0.125, "0.0%"),
            ("day", datetime.date(2024, 2, 1), "dd/mm/yyyy"),
            ("price", 1234.567, '#,##0.00 "€"'),
            ("code", 501, "00000"),
            ("spent", 1.5, "[h]:mm"),
            ("paid", True, "General"),
            ("two\r\nlines", "a | b", "General"),
            ("sum", "=70+5", "General"),
            ("secret", 7, "General"),
        ]
        for row, (label, value, style) in enumerate(rows, 2):
            sheet.write(row, 1, label)
            sheet.write(row, 2, value, workbook.add_format({"num_format": style}))
        sheet.set_row(11, options={"hidden": True})
        sheet.write("E3", "aside")
        sheet.set_column("E:E", options={"hidden": True})
        sheet.write_rich_string("B13", "10", workbook.add_format({"font_script": 1}), "3")
        sheet.write_comment("C3", "Check this")
        sheet.merge_range("B14:C14", "wide")
        sheet.insert_image("G3", "dot.png", {"image_data": picture()})
        old = workbook.add_worksheet("Old")
        old.write("A1", "kept")
        old.hide()


def slides(path):
    show = pptx.Presentation()
    slide = show.slides.add_slide(show.slide_layouts[1])
    slide.shapes.title.text = "Growth"
    line = slide.placeholders[1].text_frame.paragraphs[0]
    line.add_run().text = "Take 10"
    raised = line.add_run()
    raised.text = "3"
    raised.font._element.set("baseline", "30000")
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    slide.shapes.add_picture(picture(), 0, 0)
    slide = show.slides.add_slide(show.slide_layouts[5])
    slide.shapes.title.text = "Spare"
    slide._element.set("show", "0")
    table = slide.shapes.add_table(2, 2, 0, 2_000_000, 4_000_000, 1_000_000).table
    for cell, text in zip(table.iter_cells(), ("item", "cost", "tea", "-75"), strict=True):
        cell.text = text
    for layout in list(show.slide_layouts):
        if not layout.used_by_slides:
            show.slide_layouts.remove(layout)
    show.save(path)


def form(path):
    page = Canvas(path)
    for height, label in ((700, "Name:"), (660, "Town:"), (620, "Insured:"), (580, "Smoker:")):
        page.drawString(72, height + 5, label)
    page.acroForm.textfield(name="Text1", x=140, y=700, height=20)
    page.acroForm.textfield(name="Text2", tooltip="Town of birth", value="Zürich", x=140, y=660, height=20)
    page.acroForm.checkbox(name="Box1", checked=True, x=140, y=620)
    page.acroForm.checkbox(name="Box2", x=140, y=580)
    page.showPage()
    page.save()


def main(scratch):
    office = ["soffice", f"-env:UserInstallation={Path(scratch).as_uri()}", "--headless", "--outdir", SAMPLES]
    for write, name, endings in (
        (letter, "letter.docx", "doc odt pdf"),
        (book, "book.xlsx", "xls ods"),
        (slides, "slides.pptx", "ppt odp"),
    ):
        write(str(SAMPLES / name))
        for ending in endings.split():
            subprocess.run([*office[:3], "--convert-to", ending, *office[3:], SAMPLES / name], check=True)
    (SAMPLES / "slides.ppt.gz").write_bytes(gzip.compress((SAMPLES / "slides.ppt").read_bytes()))
    (SAMPLES / "slides.ppt").unlink()
    form(str(SAMPLES / "form.pdf"))
    page = Path(scratch, "page.html")
    html = "<meta charset=utf-8><p>Take 10<sup>3</sup> of H<sub>2</sub>O<p dir=rtl>مرحبا بالعالم هذا اختبار"
    page.write_text(html, encoding="utf-8")
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={scratch}/web", "--no-pdf-header-footer"]
    subprocess.run([*browser, f"--print-to-pdf={SAMPLES / 'printed.pdf'}", page], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
