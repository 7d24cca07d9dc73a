"""Reading a command line as words, and telling whether a shell would read it the same way."""

import ntpath
import os
import re
import shlex
from collections.abc import Sequence

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip

WINDOWS = os.name == "nt"

_SINGLE = r"'(?P<single>[^']*)'"
_REST = (
    r"(?P<space>[ \t]+)|(?P<operator>&&|\|\||>>|[;&|<>`\r\n]|\$[({\w'\"?@*#!$])|(?P<comment>#(?=[ \t]))"
    r"|(?P<open>['\"])|(?P<plain>.)"
)
_POSIX = re.compile(rf'{_SINGLE}|"(?P<double>(?:[^"\\]|\\.)*)"|(?P<joint>\\\r?\n)|\\(?P<escaped>.)|{_REST}', re.DOTALL)
_ON_WINDOWS = re.compile(rf'{_SINGLE}|"(?P<doubled>(?:[^"]|"")*)"|{_REST}', re.DOTALL)

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=", re.ASCII | re.DOTALL)
_KEYWORD = re.compile(r"[!{}]|]]|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while")
# These are looked for once every quoted or escaped piece has been replaced by a quote mark.
_EXPANDED = re.compile(r"[*?\[()$]|\{[^ \t{]*(,|\.\.)|(^|[ \t])#|(^|[ \t=:])~")

_RUNS_ANYTHING = re.compile(
    r"(ba|da|z|k|c|tc|fi|a)?sh|cmd|powershell|pwsh|wsl|busybox|py|(python|pypy|perl|ruby|php|lua)[\d.]*|node|deno|bun"
    r"|bunx|npx|uvx|env|xargs|find|g?awk|sed|sudo|doas|ssh|nohup|nice|time|timeout|watch|setsid|osascript|docker"
)
_RUNS_ANYTHING_ALONE = ("git", "npm", "pnpm", "yarn", "uv", "pip", "cargo", "go", "make", "poetry")
_TAKES_CODE = ("-c", "-e", "-m", "-lc", "/c", "-command", "run", "exec")


def split(line: str, *, windows: bool = WINDOWS) -> list[str]:
    """Quotes group and a backslash escapes, as in a POSIX shell. On Windows a backslash is part of the word."""
    if "\0" in line:
        raise BridgeError("invalid_command", "The command holds a NUL character.", "Leave it out.")
    words: list[list[str]] = []
    in_word = False
    for token in (_ON_WINDOWS if windows else _POSIX).finditer(line.strip()):
        kind = str(token.lastgroup)
        text = token[kind]
        if kind == "operator":
            raise BridgeError(
                "shell_syntax",
                f"There is no shell, so {text!r} outside quotes is refused, as are ; && | < > and $(…).",
                "Run one command a call, use workdir in place of cd, and quote such characters if they are only text.",
            )
        if kind == "comment" and not in_word:
            raise BridgeError("shell_syntax", "There is no shell, so a # comment would be passed on.", "Leave it out.")
        if kind == "open":
            raise BridgeError("invalid_command", f"The command has a {text} that is never closed.", "Close it.")
        if kind == "double":
            text = re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", text)
        elif kind == "doubled":
            text = text.replace('""', '"')
        if kind == "space":
            in_word = False
        elif kind != "joint":
            words += [] if in_word else [[]]
            words[-1].append(text)
            in_word = True
    if not words or not "".join(words[0]):
        raise BridgeError("invalid_command", "The command is empty.", "Name a program.")
    return ["".join(word) for word in words]


def trimmed(line: str) -> str:
    """Remove the blanks around a line that mean nothing to a shell."""
    return line if line.rstrip(" \t\n").endswith("\\") else line.strip(" \t\n")


def is_assignment(word: str) -> bool:
    return bool(_ASSIGNMENT.match(word))


def substitutes(line: str) -> bool:
    """Tell whether a shell would expand something inside double quotes, which `split` passes on as text."""
    quoted = (token["double"] for token in _POSIX.finditer(line) if token.lastgroup == "double")
    return any(re.search(r"`|\$[({\[\w?@*#!$-]", re.sub(r"\\.", "", text, flags=re.DOTALL)) for text in quoted)


def plain_words(line: str) -> list[str] | None:
    """Give the words of a line that bash would take for one command with these very words, or else None."""
    try:
        words = split(line)
    except BridgeError:
        return None
    if WINDOWS:
        return words
    if line.strip() != line.strip(" \t\n") or trimmed(line) != line.strip() or "\\\r" in line or substitutes(line):
        return None
    tokens = (token for token in _POSIX.finditer(line.strip()) if token.lastgroup != "joint")
    bare = "".join(token[0] if token.lastgroup in ("plain", "space", "comment") else "'" for token in tokens)
    return None if _EXPANDED.search(bare) or _KEYWORD.fullmatch(words[0]) or is_assignment(words[0]) else words


def join(words: Sequence[str], *, windows: bool = WINDOWS) -> str:
    """Give the line that `split` takes back to these words."""
    if not windows:
        return shlex.join(words)
    return " ".join(w if re.fullmatch(r"[\w@%+=:,./\\-]+", w) else '"' + w.replace('"', '""') + '"' for w in words)


def runs_anything(program: str) -> bool:
    """Tell whether a program is an interpreter, or one that starts whatever it is told to."""
    return bool(_RUNS_ANYTHING.fullmatch(_name_of(program)))


def _name_of(program: str) -> str:
    return re.sub(r"\.(exe|cmd|bat)\Z", "", ntpath.basename(program).lower())


def amounts_to_a_shell(words: Sequence[str], *, exact: bool) -> bool:
    """Tell whether a rule of these words lets a client choose what code runs."""
    name = _name_of(words[0])
    only_options = all(word.startswith("-") for word in words[1:])
    if runs_anything(name):
        # Even an exact `bash` reads commands from write_stdin.
        return len(words) == 1 or (not exact and (only_options or words[-1].lower() in _TAKES_CODE))
    return name in _RUNS_ANYTHING_ALONE and not exact and (only_options or words[1:] in (["run"], ["exec"]))


def batch_line(interpreter: str, words: Sequence[str]) -> str:
    """Give the command line that starts a .cmd or .bat program. Only cmd.exe can, and it parses the words again."""
    for word in words:
        # Quotes disarm every operator. These would end the quotes, or are expanded even inside them.
        if bad := re.search(r'["%!\r\n]', word):
            raise BridgeError(
                "shell_syntax",
                f"{clip(ntpath.basename(words[0]), 80)} is a batch file, which cannot safely be given {bad[0]!r}.",
                "Leave that character out.",
            )
    quoted = " ".join('"' + re.sub(r"(?<!\\)(\\+)\Z", r"\1\1", word) + '"' for word in words)
    return f'"{interpreter}" /d /v:off /s /c "{quoted}"'
