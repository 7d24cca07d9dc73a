"""Some files of settings are needed by tools, and may hold a token too. They are shown with its place left empty."""

import re

from hermesbridge.lib import secret_shapes
from tools.fs.paths import fold

_NAMES = re.compile(
    r"/(\.npmrc|\.yarnrc(\.yml)?|\.?bunfig\.toml|\.?pip\.(conf|ini)|uv\.toml|\.condarc|\.gemrc|\.bundle/config"
    r"|\.cargo/config(\.toml)?|(gradle|local|key|keystore|sentry)\.properties|\.sentryclirc|settings\.xml|nuget\.config"
    r"|\.gitconfig|\.gitmodules|\.lfsconfig|[^/]*\.git/((modules|worktrees)/.+/)?config(\.worktree)?"
    r"|\.envrc|\.?mcp\.json|settings\.local\.json|local\.settings\.json|secrets\.(json|toml|ya?ml)|[^/]*\.tfvars)\Z"
)
_WORD = (
    r"(?:token|pass(?:word|wd|phrase)|[._]pass|secret|_auth|authident|authorization|extraheader"
    r"|(?:api|access|secret|private)[_-]?key|secret_key_base|(?-i:__(?:COM|ORG|IO|NET)))"
)
_PLACES = (
    # A name alone before the @ is a token only if it is long.
    r"://([^/\s\"'@:]{0,200}+:[^/\s\"']{1,2000}@|[\w.~-]{20,2000}+@)",
    rf"[?&][\w-]{{0,30}}{_WORD}=([^&\s\"']++)",
    rf"{_WORD}(?:[\"']?[ \t]*+[=:][ \t]*+|\"[ \t]++)\"((?:[^\"\\\r\n]|\\.)++)\"",
    rf"{_WORD}[\"']?[ \t]*+[=:][ \t]*+'([^'\r\n]++)'",
    rf"{_WORD}(?:[ \t]*+=[ \t]*+|:[ \t]++)([^\s\"'&](?:[^\"\r\n]|\"(?![ \t,]*+(?:[\r\n]|\Z)))*+)",
    r"<(?:password|passphrase)>([^<]++)<",
    r"password\"\s++value=\"([^\"]++)\"",
)
_PLACE = re.compile("|".join(_PLACES), re.IGNORECASE)
"""Each branch has one group, which is the secret."""
_NO_SECRET = re.compile(
    r"\$[{(]|\{\{|(\A|[ :])\$[A-Za-z_]+@?\Z|\A%\w+%\Z|\A`.*`\Z|\A<[\w -]+>\Z"
    r"|\A(true|false|null|yes|no|[01\[{|>])\s*\Z"
    r"|\A[A-Z]?[a-z]{1,15}([._-][A-Z]?[a-z]{1,15})+@\Z"
)
"""These are references, placeholders, switches, and a user's name made of words."""


def is_one(path: str) -> bool:
    return _NAMES.search(fold(path)) is not None


def secrets_in(text: str) -> set[str]:
    """Give the passwords and tokens of any shape. A reference to a variable is none."""
    values = (found[found.lastindex or 0].strip() for found in _PLACE.finditer(text))
    return {value for value in values if not _NO_SECRET.search(value)}


def without_secrets(text: str) -> str:
    """Empty each setting that holds a secret. All else stays as it is, so that the file still parses."""
    return secret_shapes.redact(_PLACE.sub(_emptied, text))


def _emptied(found: re.Match[str]) -> str:
    start, end = found.span(found.lastindex or 0)
    if _NO_SECRET.search(found.string[start:end].strip()):
        return found[0]
    return found.string[found.start() : start] + found.string[end : found.end()]
