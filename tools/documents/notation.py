"""How the parts of a document are spelled as text, whatever its format, and why there may be no text."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

BROKEN, ENCRYPTED, SCANNED, TOO_LARGE, UNSUPPORTED = range(10, 15)
"""The exit codes that say why there is no text."""

NO_TEXT = "[This page has no text. It is scanned, or blank.]"
UNREADABLE = "[This part cannot be read. It is broken.]"
OUT_OF_ORDER = "[This page has right-to-left text. Its words, letters and digits may be out of order.]"
OUTPUT_CUT = "[The middle of this output is left out.]"
TEXT_CUT = "[The document goes on, but only 8 MiB of its text are converted.]"
GAPS = (NO_TEXT, UNREADABLE, OUT_OF_ORDER, OUTPUT_CUT, TEXT_CUT)
"""The lines that stand where a search could miss some of a document's text."""

MERGED_UP = "[Merged with the cell above]"

RAISED, LOWERED = "^", "_"
_SHIFTABLE = "0123456789+-\u2212\u2013=() "
_SHIFTED = {
    RAISED: str.maketrans(_SHIFTABLE, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾ "),
    LOWERED: str.maketrans(_SHIFTABLE, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎ "),
}
_SAME_WHEN_RAISED = ("st", "nd", "rd", "th", "®", "™", "©", "*", "†")

# Adobe's encoding of the Symbol font.
_SYMBOL_LOW = " !∀#∃%&∍()*+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}~"  # noqa: RUF001
_SYMBOL_HIGH = "ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑"  # noqa: RUF001
_SYMBOL = dict(enumerate(_SYMBOL_LOW, 0x20)) | dict(enumerate(_SYMBOL_HIGH, 0xA1))
_WINGDINGS = {0x20: " ", 0x6F: "☐", 0xA7: "▪", 0xA8: "☐", 0xE0: "→", 0xFB: "✗", 0xFC: "✓", 0xFD: "☒", 0xFE: "☑"}
_PRIVATE_CHARACTER = re.compile("[\uf020-\uf0ff]")
"""Office keeps the characters of a font of symbols here."""


class Run(NamedTuple):
    """A stretch of a paragraph in one style."""

    text: str
    shift: str = ""
    is_struck: bool = False
    is_hidden: bool = False


def line_of(runs: Iterable[Run]) -> str:
    line = ""
    for (shift, is_struck, is_hidden), alike in groupby((run for run in runs if run.text), lambda run: run[1:]):
        text = shifted("".join(run.text for run in alike), shift)
        if is_struck and text.strip():
            text = f"~~{text}~~"
        if is_hidden and text.strip():
            text = mark("Hidden", text)
        line += text
    return line


def shifted(text: str, shift: str) -> str:
    """Spell raised or lowered text: numbers as 10³, and anything else as x^(n) or x_(n)."""
    if not shift or text.strip() in _SAME_WHEN_RAISED:
        return text
    if set(text) <= set(_SHIFTABLE):
        return text.translate(_SHIFTED[shift])
    return f"{shift}({text})"


def in_font(text: str, font: str) -> str:
    """Give the characters that a font shows for a text. In Symbol, `m` is µ."""
    name = font.strip("'\"").lower()
    if name in ("symbol", "symbolmt") or name.startswith(("wingdings", "webdings")):
        known = {"symbol": _SYMBOL, "symbolmt": _SYMBOL, "wingdings": _WINGDINGS}.get(name, {})
        return "".join(_symbol(character, known) for character in text)
    return _PRIVATE_CHARACTER.sub(_symbol_of_unknown_font, text)


def _symbol(character: str, known: dict[int, str]) -> str:
    code = ord(character)
    if not (0x20 < code <= 0xFF or _PRIVATE_CHARACTER.match(character)):
        return character
    return known.get(code & 0xFF, "[Symbol]")


def _symbol_of_unknown_font(found: re.Match[str]) -> str:
    likely = _SYMBOL.get(ord(found[0]) & 0xFF, "")
    if likely in ("•", " "):
        return likely
    if likely.isalnum() or likely in tuple("≤≥±°≠≈"):
        return f"[Symbol, probably {likely}]"
    return "[Symbol]"


def mark(kind: str, text: str = "") -> str:
    """Spell something that is not running text, such as `[Picture]` or `[Comment: Check this]`."""
    text = " ".join(text.split())
    return f"[{kind}: {text}]" if text else f"[{kind}]"


def box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def in_cell(text: str) -> str:
    return re.sub(r"[\r\n]+", "<br>", text.strip()).replace("|", "\\|")


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(in_cell, cells))} |"


def heading(kind: str, number: int, count: int, name: str = "", *, is_hidden: bool = False) -> str:
    """Spell the start of a page, sheet or slide."""
    hidden = ", hidden" if is_hidden else ""
    return mark(f"{kind} {number} of {count}{hidden}", name)


def counted(number: int, style: str) -> str:
    """Spell a list's number in the style of `1`, `a`, `A`, `i` or `I`."""
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return str(number)
    if style in "aA":
        return chr(ord(style) + (number - 1) % 26) * ((number + 25) // 26)
    letters = ""
    values = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
    for value, numeral in zip(values, "m cm d cd c xc l xl x ix v iv i".split(), strict=True):  # noqa: SIM905
        times, number = divmod(number, value)
        letters += numeral * times
    return letters.upper() if style == "I" else letters
