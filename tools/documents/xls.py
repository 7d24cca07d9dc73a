"""A workbook of Excel 2003 or earlier, through xlrd."""

import io
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import xlrd

from tools.documents import cells, notation
from tools.documents.notation import Run

_SHIFTS = {1: notation.RAISED, 2: notation.LOWERED}


def lines(data: bytes) -> Iterator[str]:
    try:
        book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    except xlrd.XLRDError as error:
        sys.exit(notation.ENCRYPTED if "encrypted" in str(error) else notation.BROKEN)
    for number, sheet in enumerate(book.sheets(), 1):
        yield notation.heading("Sheet", number, book.nsheets, sheet.name, is_hidden=bool(sheet.visibility))
        yield from _rows(book, sheet)
    yield "[In this old format, a formula shows only its saved value, and pictures and charts are not marked.]"


def _rows(book: Any, sheet: Any) -> Iterator[str]:
    hidden_columns = {index for index, column in sheet.colinfo_map.items() if column.hidden}
    hidden_rows = {index for index, row in sheet.rowinfo_map.items() if row.hidden}
    comments: dict[int, dict[int, str]] = {}
    for (index, column), note in sheet.cell_note_map.items():
        comments.setdefault(index, {})[column] = notation.mark("Comment", note.text)
    for index in sorted({*range(sheet.nrows), *comments}):
        width = sheet.row_len(index) if index < sheet.nrows else 0
        texts = {column: _text(book, sheet, index, column) for column in range(width)}
        for column, comment in comments.get(index, {}).items():
            texts[column] = f"{texts.get(column, '')} {comment}"
        yield cells.row(index + 1, texts, hidden_columns, is_hidden=index in hidden_rows)
    merged = [
        f"{cells.column_name(left)}{top + 1}:{cells.column_name(right - 1)}{bottom}"
        for top, bottom, left, right in sheet.merged_cells
    ]
    if merged:
        yield notation.mark("Merged", ", ".join(merged))


def _text(book: Any, sheet: Any, index: int, column: int) -> str:
    cell = sheet.cell(index, column)
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return "TRUE" if cell.value else "FALSE"
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, "#ERROR"))
    if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        key = book.xf_list[cell.xf_index].format_key
        stated = book.format_map[key].format_str if key in book.format_map else ""
        code = stated or cells.BUILT_IN_FORMATS.get(key, "")
        return cells.formatted(float(cell.value), code, from_1904=bool(book.datemode))
    if not cell.value:
        return ""
    starts = [(0, book.xf_list[cell.xf_index].font_index), *sheet.rich_text_runlist_map.get((index, column), ())]
    runs = []
    for (start, font_index), (end, _) in pairwise([*starts, (len(cell.value), 0)]):
        font = book.font_list[font_index if font_index < len(book.font_list) else 0]
        text = notation.in_font(cell.value[start:end], font.name)
        runs.append(Run(text, _SHIFTS.get(font.escapement, ""), bool(font.struck_out)))
    return notation.line_of(runs)
