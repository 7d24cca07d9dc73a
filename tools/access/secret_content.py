"""The secrets that a file holds. Whether clients may see them all the same is for `paths` to say.

Any file may hold a private key or a token of a known shape. A file of settings, such as `.npmrc`, may hold a password
of any shape too. Tools need such a file, so it is shown with those places left empty.
"""

import os
import re
import stat
import time
from functools import lru_cache

from hermesbridge.lib import secret_shapes
from hermesbridge.lib.encoding import encoding_of, has_early_nul
from tools.fs import safe_open
from tools.fs.paths import fold

MAX_BYTES = 1024 * 1024
"""A larger file is not searched."""

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
"""Its last letter would join a token that follows it into one word."""
_CONTROL = re.compile(rb"[\x01-\x06]")
"""A program or a picture has these beside its NULs, and text does not."""
_SETTLED_NANOSECONDS = 2_000_000_000
_INSTALLED = re.compile(
    r"/(node_modules|bower_components|(site|dist)-packages|lib/python3[.\d]*|vendor|Pods|__pycache__"
    r"|\.terraform/(modules|providers)|\.cargo/registry|pkg/mod|\.git)/"
)

_SETTINGS_FILE = re.compile(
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


def is_searched(from_root: str) -> bool:
    """Rule out installed packages, whose tests are full of keys, and git's own files apart from its settings."""
    return not _INSTALLED.search(from_root.replace(os.sep, "/")) or _is_of_git(from_root)


def _is_of_git(path: str) -> bool:
    return f".git{os.sep}" in path and is_settings_file(path)


def decoded(data: bytes) -> str:
    """Give the text of a file that is searched, and nothing for a large or binary one."""
    encoding = encoding_of(data) if len(data) <= MAX_BYTES else None
    return encoding.decode(data) if encoding else ""


def in_data(path: str, data: bytes) -> frozenset[str]:
    if len(data) > MAX_BYTES:
        return frozenset()
    # Secrets are ASCII, so the bytes are searched as they are. If some mean nothing that way, `read` may show a secret
    # that they obscure, and so its text is searched too.
    is_binary = has_early_nul(data) and _CONTROL.search(data, 0, 8192) is not None
    as_they_are = "" if is_binary else data.decode(errors="replace")
    texts = {as_they_are}
    if b"\0" in data or "\ufffd" in as_they_are:
        texts.add(decoded(data))
    found: set[str] = set()
    for text in texts:
        without_colours = _COLOUR_CODE.sub(" ", text) if "\x1b" in text else text
        found |= secret_shapes.secrets_in(without_colours)
        if is_settings_file(path):
            found |= in_settings(text)
    return frozenset(found)


def read(real: str) -> bytes:
    """Read a regular file that is small enough to be searched, following no link. Anything else is empty."""
    try:
        with safe_open.open_file(real) as file:
            size = os.fstat(file.fileno()).st_size
            return file.read(size) if size <= MAX_BYTES else b""
    except OSError:
        return b""


def is_all_of(real: str, data: bytes) -> bool:
    """Tell an empty file from a folder, a link or a large file, which `read` gives as empty too."""
    try:
        status = os.lstat(real)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == len(data)


def in_file(real: str) -> frozenset[str]:
    """Give a file's secrets. One that has not changed since it was last asked about is not read again."""
    try:
        status = os.lstat(real)
    except (OSError, ValueError):
        return frozenset()
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        return frozenset()
    if time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) < _SETTLED_NANOSECONDS:
        return in_data(real, read(real))
    return _in_settled_file(real, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=4096)
def _in_settled_file(real: str, _version: tuple[int, ...]) -> frozenset[str]:
    return in_data(real, read(real))


def is_settings_file(path: str) -> bool:
    return _SETTINGS_FILE.search(fold(path)) is not None


def in_settings(text: str) -> set[str]:
    """Give the passwords and tokens of any shape. A reference to a variable is none."""
    values = (found[found.lastindex or 0].strip() for found in _PLACE.finditer(text))
    return {value for value in values if not _NO_SECRET.search(value)}


def holds_a_password(path: str, data: bytes) -> bool:
    """Judge a file with a protected name, in which a password of any shape counts too."""
    return bool(in_data(path, data) or in_settings(decoded(data)))


def without_secrets(text: str) -> str:
    """Empty each setting that holds a secret. All else stays as it is, so that the file still parses."""
    return secret_shapes.redact(_PLACE.sub(_emptied, text))


def _emptied(found: re.Match[str]) -> str:
    start, end = found.span(found.lastindex or 0)
    if _NO_SECRET.search(found.string[start:end].strip()):
        return found[0]
    return found.string[found.start() : start] + found.string[end : found.end()]
