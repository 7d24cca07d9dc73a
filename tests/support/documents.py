"""Small documents of each kind, made from text."""

import io
import zipfile
from xml.sax.saxutils import escape

_OFFICE = "http://schemas.openxmlformats.org"
_RELATED = f"{_OFFICE}/officeDocument/2006/relationships"


def pdf(*pages, encrypted=False, typed=""):
    """A PDF with these texts as its pages. An empty text gives a page with nothing to read, as a scan does.

    `typed` is the value of a form's field on each page.
    """
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    field = f"[{4 + 2 * len(pages)} 0 R]" if typed else "[]"
    form = f"/AcroForm << /Fields {field} /DR << /Font << /F1 3 0 R >> >> >>" * bool(typed)
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {form} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for text in pages:
        shown = " ".join(f"<{line.encode('cp1252').hex()}> Tj T*" for line in text.splitlines())
        stream = f"BT /F1 12 Tf 14 TL 72 720 Td {shown} ET"
        objects += [
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >> "
            f"/Annots {field} /Contents {len(objects) + 2} 0 R >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    objects.append(f"<< /Subtype /Widget /FT /Tx /T (name) /V ({typed}) /DA (/F1 12 Tf) /Rect [72 600 300 620] >>")
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >> /ID [<33> <33>]"
    trailer = f"<< /Size {len(objects) + 1} /Root 1 0 R {lock * encrypted} >>"
    return f"{body}xref\n0 {len(objects) + 1}\n{table}trailer\n{trailer}\nstartxref\n{len(body)}\n%%EOF\n".encode()


def docx(*paragraphs):
    body = "".join(f"<p><r><t>{escape(text)}</t></r></p>" for text in paragraphs)
    main = f'<document xmlns="{_OFFICE}/wordprocessingml/2006/main"><body>{body}</body></document>'
    return _package("word/document.xml", "wordprocessingml.document", main)


def with_part(data, name, xml):
    """An Office file with one part added or replaced."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        for path, content in ({path: old.read(path) for path in old.namelist()} | {name: xml}).items():
            new.writestr(path, content)
    return result.getvalue()


def xlsx(main_name="xl/workbook.xml", **sheets):
    """Each sheet is a list of rows. One whose name starts with `_` is hidden, and a cell with `=` is a formula."""
    space = f'xmlns="{_OFFICE}/spreadsheetml/2006/main" xmlns:r="{_RELATED}"'

    def cell(text):
        return f"<c><f>{text[1:]}</f></c>" if text[:1] == "=" else f'<c t="inlineStr"><is><t>{text}</t></is></c>'

    def sheet(rows):
        cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        return f"<worksheet {space}><sheetData>{cells}</sheetData></worksheet>"

    listed = "".join(
        f'<sheet name="{name}" sheetId="{n}" r:id="r{n}" state="{"hidden" if name[0] == "_" else "visible"}"/>'
        for n, name in enumerate(sheets, 1)
    )
    main = f"<workbook {space}><sheets>{listed}</sheets></workbook>"
    return _package(main_name, "spreadsheetml.sheet", main, "worksheet", list(map(sheet, sheets.values())))


def pptx(*slides):
    space = f'xmlns="{_OFFICE}/presentationml/2006/main" xmlns:a="{_OFFICE}/drawingml/2006/main" xmlns:r="{_RELATED}"'
    shapes = (f"<sp><txBody><a:p><a:r><a:t>{escape(text)}</a:t></a:r></a:p></txBody></sp>" for text in slides)
    parts = [f"<sld {space}><cSld><spTree>{shape}</spTree></cSld></sld>" for shape in shapes]
    listed = "".join(f'<sldId id="{255 + n}" r:id="r{n}"/>' for n in range(1, len(slides) + 1))
    main = f"<presentation {space}><sldIdLst>{listed}</sldIdLst></presentation>"
    return _package("ppt/presentation.xml", "presentationml.presentation", main, "slide", parts)


def _package(main_name, main_type, main, kind="", parts=()):
    def relations(kind, targets):
        rows = (f'<Relationship Id="r{n}" Type="{_RELATED}/{kind}" Target="{to}"/>' for n, to in enumerate(targets, 1))
        return f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">{"".join(rows)}</Relationships>'

    folder, name = main_name.split("/")
    named = {f"{kind}s/{kind}{n}.xml": part for n, part in enumerate(parts, 1)}
    content_type = f"application/vnd.openxmlformats-officedocument.{main_type}.main+xml"
    files = {
        "[Content_Types].xml": f'<Types xmlns="{_OFFICE}/package/2006/content-types">'
        f'<Override PartName="/{main_name}" ContentType="{content_type}"/></Types>',
        "_rels/.rels": relations("officeDocument", [main_name]),
        main_name: main,
        f"{folder}/_rels/{name}.rels": relations(kind, named),
    } | {f"{folder}/{part}": xml for part, xml in named.items()}
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, xml in files.items():
            archive.writestr(path, xml)
    return data.getvalue()
