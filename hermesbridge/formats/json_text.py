"""JSON as editors let people write it: with comments and trailing commas."""

import json
import re
from typing import Any, NamedTuple

from hermesbridge.formats import trees
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib.nested import MISSING, Keys

# One that is never closed matches too, or each quote inside it would start another search to the end of the line.
STRING = r'"(?:[^"\\\n]|\\.)*+"?'
# A comment that is never closed stays, and so is an error: an entry added after it would be inside it.
_COMMENT = re.compile(rf"//[^\n]*|#[^\n]*|/\*.*?\*/|({STRING}|/\*.*)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({STRING})|,(?=\s*+[]}}])")
_GAP = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


class Member(NamedTuple):
    key: str
    """The member's key, which is empty in an array."""
    start: int
    value: int
    end: int


def strict(text: str) -> str:
    """Plain JSON in which everything is where it was."""
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def load(text: str) -> Any:
    try:
        return json.loads(plain) if (plain := strict(text)).strip() else {}
    except json.JSONDecodeError as error:
        raise trees.invalid(error.msg.removesuffix(" at").removesuffix(" starting"), text, error.lineno) from None
    except ValueError:
        raise FormatError("it holds a number that is too long") from None


def skip(plain: str, index: int) -> int:
    """Say where the next key, value or closing bracket is."""
    gap = _GAP.match(plain, index)
    return gap.end() if gap else index


def members(plain: str, opening: int) -> list[Member]:
    """List the members of the object or array that opens here, in valid and strict JSON."""
    found, index = [], skip(plain, opening + 1)
    while plain[index] not in "]}":
        key, after_key = _decode(plain, index) if plain[opening] == "{" else ("", index)
        value = skip(plain, after_key)
        found.append(Member(key, index, value, _decode(plain, value)[1]))
        index = skip(plain, found[-1].end)
    return found


def put(text: str, keys: Keys, value: Any) -> str:
    if not strict(text).strip():
        text += "\n{}\n" if text.strip() else "{}\n"
    plain = strict(text)
    first_indent = re.search(r'^[ \t]+(?=")', plain, re.MULTILINE)
    step = first_indent[0] if first_indent else "  "
    opening = skip(plain, 0)
    while True:
        inside = members(plain, opening)
        key, *keys = keys
        member = next((each for each in reversed(inside) if each.key == key), None)
        if member is None or not keys or plain[member.value] != "{":
            break
        opening = member.value
    if member and value is MISSING:
        return _remove(text, inside, member)
    outer = _indent(plain, opening)
    indent = _indent(plain, inside[-1].start) if inside and "\n" in plain[opening : inside[-1].start] else outer + step
    written = json.dumps(trees.changed({}, keys, value), indent=step, ensure_ascii=False).replace("\n", "\n" + indent)
    if member:
        return text[: member.value] + written + text[member.end :]
    last = inside[-1].end if inside else opening + 1
    closing = skip(plain, last)
    comma = "," if inside and "," not in _blank(_COMMENT, text)[last:closing] else ""
    comments = text[last:closing].rstrip()
    ending = text[last + len(comments) : closing] or ("" if inside else "\n" + outer)
    return f"{text[:last]}{comma}{comments}\n{indent}{json.dumps(key)}: {written}{ending}{text[closing:]}"


def _indent(text: str, index: int) -> str:
    line = text[trees.line_start(text, index) : index]
    return line[: len(line) - len(line.lstrip())]


def _remove(text: str, inside: list[Member], member: Member) -> str:
    bare = _blank(_COMMENT, text)
    comma = bare.find(",", member.end, skip(bare, member.end))
    if comma < 0 and len(inside) > 1:
        comma = bare.find(",", inside[-2].end)
    start = member.start
    if not text[trees.line_start(text, start) : start].strip() and text[member.end :].lstrip(", \t").startswith("\n"):
        start = trees.line_start(text, start) - 1
    for first, last in sorted([(start, member.end), (comma, comma + 1)], reverse=True):
        if first >= 0:
            text = text[:first] + text[last:]
    return text
