"""A spreadsheet's rows as text. A number is given whole, with its sign, and never as its format would round it."""

import re
from collections.abc import Container
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from tools.documents import notation

BUILT_IN_FORMATS = (
    dict.fromkeys((9, 10), "0%")
    | dict.fromkeys((*range(14, 18), 22, *range(27, 32), 36, *range(50, 59)), "yyyy-mm-dd")
    | dict.fromkeys((*range(18, 22), *range(32, 36), 45, 47), "h:mm")
    | {46: "[h]:mm"}
)
"""Excel's numbered formats, as far as they decide what a number means."""

_LITERAL = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|([$€£¥₹]|zł|kr|Kč|Ft|x)|[_*].|\[(?![hms]+\])[^]]*\]', re.IGNORECASE
)
_CONDITION = re.compile(r"\[[<>=]")
_DAYS_OF_A_DURATION = 366
"""A smaller number that is shown as a time counts hours, and is no day of 1900."""


class NumberFormat(NamedTuple):
    kind: str
    unit: str = ""
    mask: tuple[str | None, ...] = ()
    """The texts of a code such as 00501 or INV-0012, with None for each digit."""


def column_name(index: int) -> str:
    """Name a column that is counted from 0."""
    name = chr(ord("A") + index % 26)
    return name if index < 26 else column_name(index // 26 - 1) + name


def row(number: int, texts: dict[int, str], hidden_columns: Container[int], *, is_hidden: bool) -> str:
    """Spell a row as `B3: loss | C3: -75`. Each cell has its address, so that a line means the same by itself."""
    cells = []
    for column, text in sorted(texts.items()):
        if text.strip():
            hidden = " (hidden)" if is_hidden or column in hidden_columns else ""
            cells.append(f"{column_name(column)}{number}{hidden}: {notation.in_cell(text)}")
    return " | ".join(cells)


def with_formula(text: str, formula: str, *, is_stale: bool = False) -> str:
    if is_stale:
        return f"{formula} [Not calculated]"
    return f"{text} [{formula}]".lstrip()


def plain(number: float, *, times: int = 1) -> str:
    """Give the 15 digits that a spreadsheet keeps, or all those of a whole number."""
    if number.is_integer() and abs(number) < 2**53:
        return str(int(number) * times)
    exact = (Decimal(f"{number:.15g}") * times).normalize()
    return f"{exact:f}" if -10 < exact.adjusted() < 21 else str(exact)


def formatted(number: float, code: str, *, from_1904: bool) -> str:
    kind, unit, mask = _format_of(code)
    if kind == "percent":
        return f"{plain(number, times=100)}%"
    if kind == "duration" or (kind == "time" and number < _DAYS_OF_A_DURATION):
        return _duration(number)
    if kind in ("date", "time") and (0 if from_1904 else 1) <= number < 2_957_000:
        return _date(number, from_1904=from_1904)
    if kind == "date" and 0 < number < 1:
        return _duration(number)
    text = plain(number)
    if word := _word_for(number, code):
        return shown_as(text, word)
    if mask and text.isdigit():
        return _masked(text, mask)
    return f"{text} {unit}".rstrip()


def shown_as(text: str, shown: str) -> str:
    return f"{text} {notation.mark('Shown as', shown)}"


def _masked(digits: str, mask: tuple[str | None, ...]) -> str:
    """Fill the places from the right. The first takes all the digits that are left."""
    places = mask.count(None)
    digits = digits.zfill(places)
    first = len(digits) - places + 1
    parts = iter([digits[:first], *digits[first:]])
    return "".join(next(parts) if each is None else each for each in mask).strip()


def _word_for(number: float, code: str) -> str:
    """Give the word that a format such as `"Yes";;"No"` shows in place of a number."""
    words = _words_of(code)
    if number < 0 and len(words) > 1:
        return words[1]
    if number == 0 and len(words) > 2:
        return words[2]
    return words[0] if words else ""


@cache
def _words_of(code: str) -> list[str]:
    if _CONDITION.search(code):
        return []
    sections = re.findall(r'((?:"[^"]*"|\\.|[^;])*);', f"{code};")
    words = ("" if _LITERAL.sub("", section).strip() else _literals(section) for section in sections)
    return [word if any(map(str.isalpha, word)) else "" for word in words]


def _literals(section: str) -> str:
    return "".join(map("".join, _LITERAL.findall(section)))


def _mask_of(section: str) -> tuple[str | None, ...]:
    """A format of whole numbers is a code's if it pads them, parts their digits, or puts letters before them."""
    mask: list[str | None] = []
    for found in re.finditer(f"{_LITERAL.pattern}|(?P<sign>.)", section, _LITERAL.flags):
        if found["sign"] == "0":
            mask.append(None)
        elif found["sign"] and found["sign"] not in "()- ":
            return ()
        else:
            mask.append("".join(found.groups("")))
    if mask.count(None) > 1 or (
        None in mask and any(map(str.isalpha, "".join(filter(None, mask[: mask.index(None)]))))
    ):
        return tuple(mask)
    return ()


@cache
def _format_of(code: str) -> NumberFormat:
    sections = re.findall(r'(?:"[^"]*"|\\.|[^;])+', code)[:2] or [""]
    bare = _LITERAL.sub("", sections[0]).lower().replace("general", "").strip()
    if "[" in bare:
        return NumberFormat("duration")
    if re.search("[yd]", bare) or ("m" in bare and not re.search("[hs]", bare)):
        return NumberFormat("date")
    if re.search("[hs]", bare):
        return NumberFormat("time")
    if "%" in bare:
        return NumberFormat("percent")
    units = {_literals(section).strip("()+- ") for section in sections}
    is_scaled = re.search(r",(?![#0?])", bare)  # As in 0.0,,"M", whose unit does not fit the whole number.
    unit = units.pop() if len(units) == 1 and not is_scaled else ""
    return NumberFormat("number", unit, () if _CONDITION.search(code) else _mask_of(sections[0]))


def _duration(days: float) -> str:
    seconds, thousandths = divmod(round(abs(days) * 86_400_000), 1000)
    sign = "-" if days < 0 else ""
    text = f"{sign}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{thousandths:03}" if thousandths else text


def _date(days: float, *, from_1904: bool) -> str:
    if from_1904:
        start = "1904-01-01"
    elif days < 60:  # Excel counts a 29 February 1900.
        start = "1899-12-31"
    else:
        start = "1899-12-30"
    moment = datetime.fromisoformat(start) + timedelta(milliseconds=round(days * 86_400_000))
    return moment.isoformat(" ", "milliseconds").removesuffix(".000").removesuffix(" 00:00:00")
