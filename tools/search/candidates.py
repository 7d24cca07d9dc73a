"""The files that a search looks at: those that `rg` lists, or a walk where it is missing, and those that git tracks.

`rg` is trusted with names and line numbers only. The lines themselves are read by the bridge.
"""

import os
import re
import selectors
import subprocess
import sys
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

import psutil

from hermesbridge.errors import BridgeError
from hermesbridge.lib import bounded
from hermesbridge.lib.text import clip
from tools.fs import safe_open
from tools.git import repository
from tools.git.ignore import Gitignore, read_rules
from tools.search.hits import Hits
from tools.search.query import Query

MAX_IGNORE_BYTES = 1024 * 1024

_QUIET = ("--no-config", "--no-messages", "--no-ignore-messages")
# These find the files that rg would decode otherwise than `read` does, so that they are searched one by one.
_UTF_16_OR_32 = r"^\x00?(?:[^\x00-\x08]\x00){4}"
_NOT_UTF_8 = r"(?-u:(?:^|[\x00-\x7f])[\x80-\xc1\xf5-\xff]|[\xc2-\xf4](?:[^\x80-\xbf]|$))"
_BARE_CR = r"\r[^\r]"
_PIPE_BYTES = 64 * 1024
_STALL_SECONDS = 0.5
_GATHER_SECONDS = 0.004
"""rg writes once for each file, and a reader that wakes for each write makes the search half as long again."""


FolderRules = list[tuple[str, Gitignore]]
"""Each with the folder that its patterns start from. Later ones win."""


class Stalled(Exception):
    """rg does nothing, as when it waits for a pipe that is named .gitignore."""


def listed(rg: str | None, folder: str, query: Query) -> Iterator[tuple[str, bool]]:
    """List paths relative to the folder, with `/`, some perhaps twice, each with whether it may hold the text."""
    with suppress(Stalled):
        if rg and query.text:
            yield from searched(rg, folder, query)
            return
        if rg:
            yield from ((name, True) for name in files(rg, folder, query))
            return
    yield from ((name, True) for name in walked_files(folder, query))


def files(rg: str, folder: str, query: Query) -> Iterator[str]:
    """List paths relative to the folder, with `/`, in no order. Each .gitignore is among them."""
    return map(_relative, _list(rg, folder, query, ["--files"]))


def searched(rg: str, folder: str, query: Query) -> Iterator[tuple[str, bool]]:
    """List the same files, some perhaps twice, each with whether it may hold the text. One walk then gives both."""
    is_plain = query.text.isascii() and not query.regex
    wide = r"\x00".join(map(_escaped, query.text)) if is_plain else _UTF_16_OR_32
    flags = ["--count", "--include-zero", "--max-count=1", "--text", *_pattern_flags(query), f"--regexp={wide}"]
    # Each name ends in a NUL, and its count in a line break. So a record is one file's count and the next one's name.
    records = _list(rg, folder, query, flags)
    name = next(records, b"")
    for record in records:
        count, _, following = record.partition(b"\n")
        yield _relative(name), count != b"0"
        name = following
    if not is_plain:
        flags = ["--files-with-matches", f"--regexp={_NOT_UTF_8}", f"--regexp={_BARE_CR}"]
        yield from ((_relative(name), True) for name in _list(rg, folder, query, flags))


def matching_lines(rg: str, source: IO[bytes] | bytes, query: Query, limit: int) -> Hits:
    """Find the lines of a text, or of an open file, that match a regular expression."""
    flags = ["--line-number", "--column", "--no-filename", "--text", "--max-columns=1", f"--max-count={limit}"]
    text, file = (source, None) if isinstance(source, bytes) else (None, source)
    command, pipe = [rg, *_QUIET, *flags, *_pattern_flags(query), "-"], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=file or pipe, stdout=pipe, stderr=pipe) as process,
        bounded.watching(process, query.deadline) as overrun,
    ):
        printed, complaint = process.communicate(text)
    query.timed_out |= overrun.time
    query.left_out.out_of_memory |= overrun.memory
    if process.returncode == 2:
        _failed(query, complaint)
    return {int(line): int(column) - 1 for line, column in re.findall(rb"(?m)^(\d+):(\d+):", printed)}


def _pattern_flags(query: Query) -> list[str]:
    case = "--case-sensitive" if query.case_sensitive else "--ignore-case"
    if query.regex:
        return [case, "--crlf", f"--regexp={query.text}"]
    return [case, *(f"--regexp={''.join(map(_escaped, text))}" for text in query.spellings())]


def _escaped(character: str) -> str:
    return rf"\x{{{ord(character):x}}}"


def _name_flags(query: Query) -> list[str]:
    """Let rg skip files by their endings. They are given as a file type, since a glob would override .gitignore."""
    flags = ["--type-add=wanted:.gitignore"]
    for glob in query.globs():
        ending = re.search(r"[A-Za-z0-9_.-]+\Z", glob.rpartition("]")[2])
        if ending is None:
            return []
        either_case = re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", ending[0])
        flags.append(f"--type-add=wanted:*{either_case}")
    return [*flags, "--type=wanted"]


def _list(rg: str, folder: str, query: Query, more_flags: list[str]) -> Iterator[bytes]:
    flags = ["--null", "--hidden", "--no-ignore-global", "--no-ignore-dot", "--glob=!.git", *_name_flags(query)]
    if query.include_ignored:
        flags.append("--no-ignore")
    elif not in_repository(folder, query):
        flags += ["--no-require-git", "--no-ignore-parent"]
    with closing(_run([rg, *_QUIET, *flags, *more_flags, "."], folder, query)) as records:
        yield from records


def _relative(name: bytes) -> str:
    return os.fsdecode(name)[2:].replace(os.sep, "/")


def _run(command: list[str], folder: str, query: Query) -> Generator[bytes, None, None]:
    """Give what rg prints before the query's deadline, split at each NUL."""
    # Its complaints fit a pipe, and a file would need room on a disk that may be full.
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as process,
        bounded.watching(process, query.deadline) as overrun,
    ):
        assert process.stdout and process.stderr
        try:
            rest = b""
            while chunk := _next_output(process.pid, process.stdout.fileno()):
                *records, rest = (rest + chunk).split(b"\0")
                yield from records
                if len(chunk) < _PIPE_BYTES // 2:
                    time.sleep(_GATHER_SECONDS)
            if rest.endswith(b"\n"):
                yield rest
            failed = process.wait() not in (0, 1)
        finally:
            process.kill()
        complaint = process.stderr.read(2000)
    query.left_out.out_of_memory |= overrun.memory
    if not query.out_of_time() and not overrun and failed:
        _failed(query, complaint)


def _next_output(pid: int, pipe: int) -> bytes:
    if sys.platform != "win32":  # There a file is never a pipe.
        with selectors.PollSelector() as selector, suppress(psutil.Error):
            selector.register(pipe, selectors.EVENT_READ)
            worked = None
            while not selector.select(_STALL_SECONDS):
                earlier, worked = worked, psutil.Process(pid).cpu_times()
                if worked == earlier:
                    raise Stalled
    return os.read(pipe, _PIPE_BYTES)


def _failed(query: Query, complaint: bytes) -> None:
    if b"No files were searched" in complaint:
        return
    if query.regex and query.text and complaint:
        cause = clip(complaint.decode(errors="replace").strip(), 600)
        raise BridgeError("invalid_regex", cause, "Correct the expression, or leave regex off for literal text.")
    query.left_out.unreadable = True


def in_repository(folder: str, query: Query) -> Path | None:
    """Find the repository whose rules apply. None do to a folder that they ignore, since it was asked for by name."""
    top = repository.top_of(folder)
    if top is None:
        return None
    rules: FolderRules = []
    for each in _down_to(folder, top):
        if _ignored(each, True, rules):
            return None
        if each != folder:
            rules += _rules_of(each, query)
    return top


def walked_files(folder: str, query: Query) -> Iterator[str]:
    """List regular files, relative to the folder and with `/`. No link is followed."""
    top = in_repository(folder, query)
    above = _down_to(folder, top)[:-1] if top and not query.include_ignored else []
    pending = [(folder, "", [rule for each in above for rule in _rules_of(each, query)])]
    while pending:
        current, prefix, rules = pending.pop()
        if not query.include_ignored:
            if top and os.path.lexists(os.path.join(current, ".git")):
                rules = []  # A repository inside another has only its own rules.
            rules = rules + _rules_of(current, query)
        try:
            with safe_open.scan_folder(current) as scan:
                entries = [(e.name, e.is_dir(follow_symlinks=False), e.is_file(follow_symlinks=False)) for e in scan]
        except OSError:
            query.left_out.unreadable = True
            continue
        for name, is_folder, is_file in entries:
            path = os.path.join(current, name)
            is_ignored = name == ".git" or _ignored(path, is_folder, rules)
            if query.out_of_time():
                return
            if is_ignored:
                continue
            if is_folder:
                pending.append((path, f"{prefix}{name}/", rules))
            elif is_file:
                yield prefix + name


def tracked_but_unlisted(folder: str, listed: Collection[str], query: Query) -> Iterator[str]:
    """List the files that git tracks although a .gitignore matches them, in each repository in or above the folder."""
    with_rules = [os.path.join(folder, name.rpartition("/")[0]) for name in listed if name.endswith("/.gitignore")]
    for top in filter(None, {repository.top_of(each) for each in (folder, *with_rules)}):
        # The index names its files from the top, which may lie above the folder or below it.
        drop = add = ""
        if top in Path(folder).parents:
            drop = Path(folder).relative_to(top).as_posix() + "/"
        elif top != Path(folder):
            add = top.relative_to(folder).as_posix() + "/"
        for name in repository.tracked(top):
            if query.out_of_time():
                return
            relative = add + name[len(drop) :]
            if name.startswith(drop) and relative not in listed:
                yield relative


def is_regular_file(folder: str, relative: str) -> bool:
    """Say whether a name from git's index, which anyone may have written, is that of a file below the folder."""
    path = os.path.join(folder, relative.replace("/", os.sep))
    is_plain = not os.path.isabs(relative) and ".git" not in relative.lower().split("/")
    return is_plain and os.path.isfile(path) and os.path.realpath(path) == path


def _down_to(folder: str, top: Path) -> list[str]:
    return [str(each) for each in (*reversed(Path(folder).parents), Path(folder)) if each.is_relative_to(top)]


def _rules_of(folder: str, query: Query) -> FolderRules:
    if query.out_of_time():
        return []
    text = read_rules(folder, MAX_IGNORE_BYTES)
    if not text:
        return []
    return [(folder, Gitignore(text, query.out_of_time))]


def _ignored(path: str, is_folder: bool, rules: FolderRules) -> bool:
    for folder, patterns in reversed(rules):
        verdict = patterns.verdict(path[len(folder) :].lstrip(os.sep).replace(os.sep, "/"), is_folder)
        if verdict is not None:
            return verdict
    return False
