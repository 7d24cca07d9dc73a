"""Taking the secrets out of a command line before it is stored or sent anywhere.

A secret is known by its shape, or by its place: after a name such as `API_TOKEN`, in a header or an address, or in a
here-document. A `$VARIABLE` in such a place is left, since it gives nothing away.
"""

import re

from hermesbridge.lib import secret_shapes
from hermesbridge.lib.secret_shapes import REDACTED

_WORD = r"""(?:"(?:[^"\\]|\\.)*+"?|'[^']*+'?|\\.|[^\s"'\\;&|<>()])++"""
"""One word of a shell, with its quotes."""
_INNER_WORD = r"""[^\s"'\\;&|<>()]++"""
_NAME = r"[A-Za-z_][\w.-]{0,80}+"

# A name must pass `_is_secret`. Only the name is consumed, so that the search goes on inside a harmless value.
# A third dash is a diff's sign.
_NAMED_VALUES = [
    re.compile(rf"(?<![\w.-])-{{0,3}}(?P<name>{_NAME})="),
    re.compile(rf"(?<![\w.-])-{{1,3}}(?P<name>{_NAME})[ \t]++(?!-)"),
    re.compile(rf"\b(?:set|config|setenv|setx)[ \t]++(?=(?:--?[a-z]{{1,20}}+[ \t]++)*+\S*?(?P<name>{_NAME})[ \t])"),
]
_VALUE = re.compile(_WORD, re.DOTALL)
_INNER_VALUE = re.compile(_INNER_WORD)
_LAST_QUOTE = re.compile(r"""["'](?![^\s;&|)])""")
_HEADER = re.compile(rf"""(?:["'{{]|-H[ \t]*+|, )(?P<name>{_NAME})\\?["']?[ \t]?:[ \t]*+(?!/)\\?["']?""")
_HEADER_VALUE = re.compile(r"""(?:(?i:bearer|basic|token|bot)[ \t]++)?+(?P<secret>[^"'\\\n]++)""")

_ON_ITS_LINE = r"[^\n;&|]{0,500}?"
_PLACES = re.compile(
    "|".join(
        [
            r"""://[^\s/:@"']{0,200}+:([^\s/"']{1,500})@""",
            r"""://([\w-]{20,500}+)@""",
            r"""\b[Bb]earer[ \t]++([\w.~+/=-]{8,}+)""",
            r"""(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]++)""",
            r"""/bot(\d++:[\w-]++)""",
            r"""\b(eyJ[\w-]{8,2000}+\.[\w-]{8,}+\.[\w-]*+)""",
            rf"""\b(?:curl|wget|https?){_ON_ITS_LINE}[ \t](?:-[a-zA-Z]{{0,5}}[uUa]|--user|--proxy-user)[ \t=]*+["']?"""
            r"""[^\s:"']*+:(?!//)([^\s"']++)""",
            rf"\b(?:mysql|mariadb){_ON_ITS_LINE}[ \t]-p({_WORD})",
            rf"\b(?:sshpass|login|mongo(?:sh|dump|restore)?)\b{_ON_ITS_LINE}[ \t]-p[ \t]*+({_WORD})",
            rf"\bredis-cli{_ON_ITS_LINE}[ \t]-a[ \t]++({_WORD})",
            rf"\bsecret set{_ON_ITS_LINE}[ \t](?:-b|--body)[ \t=]++({_WORD})",
            rf"\b(?:echo|printf)[ \t]([^\n|]{{1,500}}?)[ \t]*+\|{_ON_ITS_LINE}(?:-stdin|--with-token|sudo -S|secret )",
            rf"<<<[ \t]*+({_WORD})",
        ]
    )
)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*+\\?["']?([A-Za-z_][\w.-]*+)""")

_SHIFT = re.compile(r"\([^()\n]{0,200}?[\w)] ?<< ?\w++[^()\n]{0,200}+\)")
"""This is arithmetic, such as `$((1 << n))`. A here-document's brackets close on a later row."""

_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "apikey", "authorization", "cookie")
_SECRET_LAST_PARTS = {"key", "pass", "pwd", "pw", "auth", "pat", "dsn", "sig", "signature", "credential", "credentials"}
_HARMLESS_LAST_PARTS = {"file", "path", "dir", "url", "name", "stdin", "limit", "length", "type", "jar"}
_VARIABLE = re.compile(r"""["']?\$(?:\w+|\{\w+\}|\(.*)?["']?""", re.DOTALL)


def command_line(line: str) -> str:
    """Give a command line as it may be kept: without its secrets, and without the text of its here-documents."""
    return secrets_in(_without_here_documents(line))


def secrets_in(text: str) -> str:
    """Put `REDACTED` in the place of each secret. Doing so twice changes nothing more."""
    text = secret_shapes.redact(text)
    spans = [found.span(found.lastindex or 0) for found in _PLACES.finditer(text)]
    spans += _named_values(text)
    kept, end = [], 0
    for start, stop in sorted(spans):
        if start >= end and not _VARIABLE.fullmatch(text, start, stop):
            kept += [text[end:start], REDACTED]
            end = stop
    return "".join([*kept, text[end:]])


def _named_values(text: str) -> list[tuple[int, int]]:
    spans = []
    for pattern in _NAMED_VALUES:
        end = 0
        for found in pattern.finditer(text):
            if found.start() >= end and _is_secret(found["name"]):
                start = max(found.end(), found.end("name") + 1)
                # Inside quotes, as in an address or a form, the closing quote is no part of the value.
                is_quoted = text.count('"', 0, start) % 2 or text.count("'", 0, start) % 2
                if is_quoted and _ends_a_quotation(text, start):
                    continue
                inner = is_quoted and _INNER_VALUE.match(text, start)
                if value := inner or _VALUE.match(text, start):
                    spans.append(value.span())
                    end = value.end()
    for found in _HEADER.finditer(text):
        if _ends_a_quotation(text, found.end() - 1) and text[found.start()] == text[found.end() - 1]:
            continue
        if _is_secret(found["name"]) and (value := _HEADER_VALUE.match(text, found.end())):
            spans.append(value.span("secret"))
    return spans


def _ends_a_quotation(text: str, place: int) -> bool:
    """Tell whether a quoted word ends here, as in `grep 'token=' src`, so that what follows is no value."""
    return _LAST_QUOTE.match(text, place) is not None and text.count(text[place], 0, place) % 2 == 1


def _is_secret(name: str) -> bool:
    parts = [part.lower() for part in _PARTS.findall(name)]
    if not parts or parts[-1] in _HARMLESS_LAST_PARTS or parts[0] in ("no", "with"):
        return False
    return parts[-1] in _SECRET_LAST_PARTS or any(part.endswith(_SECRET_ENDINGS) for part in parts)


def _without_here_documents(line: str) -> str:
    kept: list[str] = []
    awaited: list[str] = []
    for row in line.split("\n"):
        if not awaited:
            kept.append(row)
            awaited = _HERE_DOCUMENT.findall(_SHIFT.sub("", row))
        elif row.strip() == awaited[0]:
            kept.append(row)
            del awaited[0]
        elif kept[-1] != "…":
            kept.append("…")
    return "\n".join(kept)
