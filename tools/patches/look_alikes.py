"""Characters that look like others or cannot be seen, which make a text differ from one that seems the same."""

import unicodedata
from collections import Counter
from functools import lru_cache

MAX_NAMED = 4

_TWINS = dict(zip("аеорсухіјѕАВЕКМНОРСТХοΑΒΕΖΗΙΚΜΝΟΡΤΥΧ×⁄−", "aeopcyxijsABEKMHOPCTXoABEZHIKMNOPTYXx/-", strict=True))  # noqa: RUF001
_QUOTES = ("QUOTATION MARK", "APOSTROPHE", "PRIME")


@lru_cache(maxsize=8192)
def outline_of(character: str) -> str:
    """Give what a character shares with those that look like it. White space and unseen ones have nothing."""
    outline = ""
    for part in unicodedata.normalize("NFKD", character):
        category = unicodedata.category(part)
        if category == "Pd":
            outline += "-"
        elif any(word in unicodedata.name(part, "") for word in _QUOTES):
            outline += "'"
        elif not part.isspace() and category not in ("Cc", "Cf", "Mn"):
            outline += _TWINS.get(part, part)
    return outline


def outline(text: str) -> str:
    if text.isascii():
        return text.translate(_ASCII_OUTLINES)
    return "".join(map(outline_of, text))


_ASCII_OUTLINES = {code: outline_of(chr(code)) or None for code in range(128)}


def difference(there: str, wanted: str, what: str) -> str:
    """Name such characters where the file's text and the wanted one differ by them, in a sentence, or say nothing."""
    look_the_same = outline(there) == outline(wanted)
    extra = [Counter(one) - Counter(other) for one, other in ((there, wanted), (wanted, there))]
    if not look_the_same:
        extra = [Counter(each for each in side if _is_deceptive(each) and not each.isalpha()) for side in extra]
    if not any(_is_deceptive(each) for side in extra for each in side):
        return ""
    in_file, in_wanted = (", ".join(map(_named, list(side)[:MAX_NAMED])) for side in extra)
    if not in_wanted:
        return f" The file has {in_file}, which {what} lacks."
    if not in_file:
        return f" The file lacks {in_wanted}, which {what} has."
    return f" The file has {in_file} where {what} has {in_wanted}."


def _is_deceptive(character: str) -> bool:
    is_ordinary = " " <= character <= "~" or character in "\t\n"
    return not is_ordinary and outline_of(character) != character


def _named(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, 'CONTROL CHARACTER')}"
