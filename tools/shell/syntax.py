"""Reading a shell line: is it one plain command, and with which words?

A line is plain if the shell would start one program with just the words that are written, less their quotes. Only such
a line can be compared with a rule word by word. On Windows a backslash is part of a word, and nothing is expanded.
"""

import ntpath
import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip

WINDOWS = os.name == "nt"
CMD_FLAGS = ("/d", "/v:off", "/s", "/c")
"""With these, cmd.exe runs the next argument as it is written, and nothing of the registry's before it."""

_SINGLE = r"'(?P<single>[^']*)'"
_REST = (
    r"(?P<space>[ \t]+)|(?P<operator>&&|\|\||>>|[;&|<>`\r\n]|\$[({\w'\"?@*#!$])|(?P<comment>#(?=[ \t]))"
    r"|(?P<open>['\"])|(?P<plain>.)"
)
_POSIX = re.compile(rf'{_SINGLE}|"(?P<double>(?:[^"\\]|\\.)*)"|(?P<joint>\\\n)|\\(?P<escaped>.)|{_REST}', re.DOTALL)
_ON_WINDOWS = re.compile(rf'{_SINGLE}|"(?P<doubled>(?:[^"]|"")*)"|{_REST}', re.DOTALL)

_SUBSTITUTION = re.compile(r"`|\$[({\[\w?@*#!$-]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=", re.ASCII | re.DOTALL)
# These two are looked for in a line's outline, in which a quote mark stands for each quoted or escaped piece.
_KEYWORD = re.compile(r"[!{}]|]]|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while")
_EXPANDED = re.compile(r"[*?\[()$]|\{[^ \t{]*(,|\.\.)|(?<![^ \t])#|(?<![^ \t=:])~")

_RUNS_ANYTHING = re.compile(
    r"(ba|da|z|k|c|tc|fi|a)?sh|cmd|powershell|pwsh|wsl|busybox|py|(python|pypy|perl|ruby|php|lua)[\d.]*|node|deno|bun"
    r"|bunx|npx|uvx|env|xargs|find|g?awk|sed|sudo|doas|ssh|nohup|nice|time|timeout|watch|setsid|osascript|docker"
)
_RUNS_ANYTHING_ALONE = ("git", "npm", "pnpm", "yarn", "uv", "pip", "cargo", "go", "make", "poetry")
_TAKES_CODE = ("-c", "-e", "-m", "-lc", "/c", "-command", "run", "exec")


class ShellLine(NamedTuple):
    """A line in the form in which it is compared. Plain lines that differ only in their quoting are equal."""

    text: str
    words: tuple[str, ...] = ()
    """Empty unless it is one plain command."""

    @classmethod
    def read(cls, line: str) -> "ShellLine":
        try:
            return cls.of_words(plain_words(line))
        except BridgeError:
            return cls(trimmed(line))

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "ShellLine":
        return cls(join(words), tuple(words))


def plain_words(line: str, *, windows: bool = WINDOWS) -> list[str]:
    """Give the words of one plain command. For any other line, raise an error that names what else is in it."""
    if "\0" in line:
        raise BridgeError("invalid_command", "The command holds a NUL character.", "Leave it out.")
    words: list[list[str]] = []
    outline = []
    in_word = False
    for token in _ON_WINDOWS.finditer(line.strip()) if windows else _POSIX.finditer(trimmed(line)):
        kind = str(token.lastgroup)
        if kind == "joint":
            continue
        if kind == "operator" or (kind == "comment" and not in_word):
            raise _not_plain(token[0])
        if token[0] == "\\" and not windows and "\n" in line:  # At the end of several lines, bash may drop it.
            raise _not_plain(token[0])
        if kind == "open":
            raise BridgeError("invalid_command", f"The command has a {token[0]} that is never closed.", "Close it.")
        outline.append(token[0] if kind in ("plain", "space", "comment") else "'")
        if kind == "space":
            in_word = False
            continue
        if not in_word:
            words.append([])
            in_word = True
        words[-1].append(_unquoted(kind, token[kind]))
    if not words or not "".join(words[0]):
        raise BridgeError("invalid_command", "The command is empty.", "Name a program.")
    if not windows:
        _require_no_expansion("".join(outline))
    return ["".join(word) for word in words]


def _unquoted(kind: str, text: str) -> str:
    if kind == "doubled":
        return text.replace('""', '"')
    if kind != "double":
        return text
    if found := _SUBSTITUTION.search(re.sub(r"\\.", "", text, flags=re.DOTALL)):
        raise _not_plain(found[0])
    return re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", text)


def _require_no_expansion(outline: str) -> None:
    if found := _EXPANDED.search(outline):
        raise _not_plain(found[0][0])
    first = re.split(r"[ \t]", outline.lstrip(" \t"), maxsplit=1)[0]
    if _is_for_the_shell(first):
        raise _not_plain(first)


def _is_for_the_shell(first_word: str) -> bool:
    return bool(_KEYWORD.fullmatch(first_word)) or is_assignment(first_word)


def _not_plain(piece: str) -> BridgeError:
    return BridgeError(
        "shell_syntax",
        f"The line is not one plain command, since {clip(piece, 80)!r} means something to the shell.",
        "Run one command a call, use workdir in place of cd, and put what is only text in single quotes.",
    )


def trimmed(line: str) -> str:
    """Remove the blanks around a line that mean nothing to a shell."""
    return line if line.rstrip(" \t\n").endswith("\\") else line.strip(" \t\n")


def is_assignment(word: str) -> bool:
    return bool(_ASSIGNMENT.match(word))


def join(words: Sequence[str], *, windows: bool = WINDOWS) -> str:
    """Give the plain line that has these words."""
    if windows:
        return " ".join(map(_quoted_for_windows, words))
    quoted = [shlex.quote(word) for word in words]
    if _is_for_the_shell(quoted[0]):
        quoted[0] = f"'{quoted[0]}'"
    return " ".join(quoted)


def _quoted_for_windows(word: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./\\-]+", word):
        return word
    return '"' + word.replace('"', '""') + '"'


def runs_anything(program: str) -> bool:
    """Tell whether a program is an interpreter, or one that starts whatever it is told to."""
    return bool(_RUNS_ANYTHING.fullmatch(_name_of(program)))


def _name_of(program: str) -> str:
    return re.sub(r"\.(exe|cmd|bat)\Z", "", ntpath.basename(program).lower())


def amounts_to_a_shell(words: Sequence[str], *, exact: bool) -> bool:
    """Tell whether a rule of these words lets a client choose what code runs."""
    if not words:
        return False
    name = _name_of(words[0])
    if exact:  # Even an exact `bash` reads commands from write_stdin.
        return len(words) == 1 and runs_anything(name)
    only_options = all(word.startswith("-") for word in words[1:])
    if runs_anything(name):
        return only_options or words[-1].lower() in _TAKES_CODE
    return name in _RUNS_ANYTHING_ALONE and (only_options or list(words[1:]) in (["run"], ["exec"]))


def for_windows(words: Sequence[str], cmd: str) -> str | list[str]:
    """Give what Windows must start to run these words. `cmd` is cmd.exe, which reads quotes in a way of its own."""
    if words[0].lower().endswith((".cmd", ".bat")):
        line = " ".join(_quoted_for_a_batch_file(word, words[0]) for word in words)
    elif tuple(words[:-1]) == (cmd, *CMD_FLAGS):
        line = words[-1]
    else:
        return list(words)
    return f'"{cmd}" {" ".join(CMD_FLAGS)} "{line}"'


def _quoted_for_a_batch_file(word: str, program: str) -> str:
    # Quotes disarm every operator. These would end the quotes, or are expanded even inside them.
    if bad := re.search(r'["%!\r\n]', word):
        raise BridgeError(
            "shell_syntax",
            f"{clip(ntpath.basename(program), 80)} is a batch file, which cannot safely be given {bad[0]!r}.",
            "Leave that character out.",
        )
    return '"' + re.sub(r"(?<!\\)(\\+)\Z", r"\1\1", word) + '"'
