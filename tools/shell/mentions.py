"""Telling whether a shell line may run a given command, however the line is dressed.

This reads a line far more loosely than a shell does, and errs towards yes. So it may only ever make the owner be asked,
and never give a line a rule's rights.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import dropwhile

from tools.shell import syntax

Words = tuple[str, ...]

_MAX_DEPTH = 8
_UNKNOWN = "$_"
"""Stands for words that only the running shell knows."""

_TOKEN = re.compile(
    r"""\$'(?P<escaped>(?:[^'\\]|\\.)*+)'|\$?'(?P<single>[^']*+)'|\$?"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<literal>.)"""
    r"|(?P<output>(?:(?<!\S)\d)?&?>[>&|]?[ \t]*+[\w./-]*+)|(?P<pipe>\|(?!\|))|(?P<end>\|\||[;&\n()`])"
    r"|(?P<space>[\s<])|(?P<plain>.)",
    re.DOTALL,
)
_SUBSTITUTION = re.compile(r"[$<]\(([^()]*+)\)|`([^`]*+)`")
_BRACES = re.compile(r"\{([^{},]*+(?:,[^{},]*+)++)\}")
_HOLDS_A_LINE = re.compile(r"""[\s;&|()<'"]""")
_SHELL = re.compile(r"(ba|da|z|k|a)?sh|source|\.")
_KEYWORDS = {"!", "{", "if", "then", "elif", "else", "while", "until", "do", "exec", "command", "builtin", "eval"}
_RUN_NOTHING = {
    *("awk", "cat", "chmod", "cp", "diff", "echo", "grep", "head", "ls", "man", "mv", "printf", "rg", "sed", "tail"),
    *("type", "wc", "which"),
}
_GIT_RUNS_NOTHING = {
    "add",
    "branch",
    "checkout",
    "commit",
    "diff",
    "log",
    "restore",
    "show",
    "stash",
    "status",
    "switch",
}


def may_run(line: str, words: Sequence[str], *, exact: bool) -> bool:
    """Tell whether a line may run these words, with others between them. If `exact`, none may follow."""
    commands = commands_in(line)
    wanted = tuple(map(_plain, words))
    anywhere = {_plain(part) for command in commands for word in command for part in word.split("=")}
    # A script is the same command under any interpreter, or with none.
    is_script = len(words) > 1 and syntax.runs_anything(words[0]) and bool(re.search(r"^[^-]*[./]", words[1]))
    for command in commands:
        program = command[0]
        if _plain(program) in _RUN_NOTHING - {wanted[0]}:
            continue
        if _is_other_work_of_git(command, wanted):
            continue
        if _holds(command, wanted, anywhere, exact=exact):
            return True
        may_start_it = is_script and (_is(program, wanted[1]) or _is_a_runner(program))
        if may_start_it and _holds(command, wanted[1:], anywhere, exact=exact):
            return True
    return False


@lru_cache(maxsize=64)
def commands_in(line: str) -> tuple[Words, ...]:
    """Split a line into simple commands, and likewise each piece of quoted text in it, which a program might run."""
    # Each row is also read alone, since an apostrophe in a comment or a here-document opens no quotation.
    line = line.replace("\\\n", "")
    texts, found = {line, *line.split("\n")}, set[Words]()
    for _ in range(_MAX_DEPTH):
        commands = {command for text in texts for command in _commands(text)} - found
        found |= commands
        texts = {word for command in commands for word in command if _HOLDS_A_LINE.search(word)}
        texts |= {word.partition("=")[2] for command in commands for word in command if syntax.is_assignment(word)}
    return tuple(filter(None, map(_from_its_program, found)))


def _commands(text: str) -> Iterator[Words]:
    pieces = []
    for _ in range(_MAX_DEPTH):
        pieces += [inner or quoted for inner, quoted in _SUBSTITUTION.findall(text)]
        text = _SUBSTITUTION.sub(_UNKNOWN, text)
    for piece in (text, *pieces):
        yield from _split(f"{piece}\n")


def _split(text: str) -> Iterator[Words]:
    words: list[str] = []
    word, is_piped = "", False
    for token in _TOKEN.finditer(text):
        kind = str(token.lastgroup)
        if kind not in ("space", "output", "pipe", "end"):
            word += _unquoted(kind, token[kind])
            continue
        if word:
            words += _expanded(word)
            word = ""
        if kind in ("pipe", "end"):
            # What comes down a pipe becomes words for xargs, and a script for a bare interpreter.
            is_bare = bool(words) and syntax.runs_anything(words[0]) and all(w.startswith("-") for w in words[1:])
            if is_piped and (is_bare or "xargs" in words):
                words.append(_UNKNOWN)
            yield tuple(words)
            words, is_piped = [], kind == "pipe"


def _unquoted(kind: str, text: str) -> str:
    if kind == "double":
        return re.sub(r'\\([$`"\\])', r"\1", text)
    if kind == "escaped":
        return re.sub(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3][0-7]{2}|[nt'\\])", _character, text)
    if kind == "literal" and syntax.WINDOWS:
        return f"/{text}"
    return text


def _character(escape: re.Match[str]) -> str:
    return codecs.decode(escape[0].encode(), "unicode_escape")


def _expanded(word: str) -> list[str]:
    braces = _BRACES.search(word) if len(word) <= 200 else None
    if not braces:
        return [word]
    return [word[: braces.start()] + choice + word[braces.end() :] for choice in braces[1].split(",")]


def _from_its_program(command: Words) -> Words:
    return tuple(dropwhile(lambda word: word in _KEYWORDS or syntax.is_assignment(word), command))


def _is_other_work_of_git(command: Words, wanted: Words) -> bool:
    """Tell `git stash push` and `git add src/push` from `git push`."""
    if len(command) < 2 or len(wanted) < 2 or not _plain(command[0]) == wanted[0] == "git":
        return False
    return command[1] in _GIT_RUNS_NOTHING and command[1] not in wanted and not wanted[1].startswith("-")


def _is_a_runner(word: str) -> bool:
    return _plain(word) == "sh" or syntax.runs_anything(word) or "$" in word


def _holds(command: Words, wanted: Words, anywhere: set[str], *, exact: bool) -> bool:
    """Tell whether a command has the first wanted word, and after that all the others."""
    left = list(wanted)
    for word in command:
        if not left and exact:
            return False
        has_begun = len(left) < len(wanted)
        if found := [each for each in (left if has_begun else left[:1]) if _is(word, each)]:
            left.remove(found[0])
        elif "$" in word and (has_begun or wanted[0] in anywhere):
            left = [each for each in left if each not in anywhere]
    return not left


def _is(word: str, wanted: str) -> bool:
    name = _plain(word)
    is_pattern = len(name) < 100 and name != "*" and re.search(r"[*?[]", name)
    return name == wanted or bool(is_pattern and fnmatchcase(wanted, name))


def _plain(word: str) -> str:
    """Give a word without what does not change its meaning: a path's folders, a version, the kind of shell."""
    name = word.rstrip("/").rpartition("/")[2].lower()
    if _SHELL.fullmatch(name):
        return "sh"
    return re.sub(r"\.(exe|cmd|bat)\Z|(?<=python)[\d.]+\Z|(?<=pip)[\d.]+\Z", "", name)
