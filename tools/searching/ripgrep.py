"""Asking `rg` which files there are, or which hold a text. It is trusted with names only: lines are read elsewhere."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import IO

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.searching.query import Query
from tools.searching.walking import in_repository


def candidates(rg: str, folder: str, query: Query) -> Iterator[str]:
    """Paths relative to the folder, with `/`, in no order."""
    flags = ["--null", "--hidden", "--no-ignore-global", "--no-ignore-dot", "--glob=!.git"]
    if query.include_ignored:
        flags.append("--no-ignore")
    elif not in_repository(folder):
        flags += ["--no-require-git", "--no-ignore-parent"]
    flags += ["--files-with-matches", *_pattern_flags(query)] if query.text else ["--files"]
    with closing(_run([rg, *flags, *_name_flags(query), "."], query, b"\0", cwd=folder)) as records:
        for record in records:
            yield os.fsdecode(record)[2:].replace(os.sep, "/")


def matching_lines(rg: str, file: IO[bytes], query: Query, limit: int) -> list[int]:
    """The numbers of the lines of an open file that match a regular expression."""
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    flags = ["--line-number", "--no-filename", "--text", "--max-columns=1", f"--max-count={limit}"]
    records = _run([rg, *flags, *_pattern_flags(query), "-"], query, b"\n", stdin=file)
    return [int(record.partition(b":")[0]) for record in records]


def _pattern_flags(query: Query) -> list[str]:
    case = "--case-sensitive" if query.case_sensitive else "--ignore-case"
    if query.regex:
        return [case, "--crlf", f"--regexp={query.text}"]
    if query.text.isascii():
        return [case, "--fixed-strings", f"--regexp={query.text}"]
    return [case, *(f"--regexp={''.join(map(_either_encoding, text))}" for text in query.spellings())]


def _either_encoding(character: str) -> str:
    """An expression for one character in UTF-8 or in Latin-1."""
    forms = [form for form in {character, character.lower(), character.upper()} if len(form) == 1]
    latin = "".join(rf"|(?-u:\x{ord(form):02x})" for form in forms if 128 <= ord(form) < 256)
    return rf"(?:\x{{{ord(character):x}}}{latin})"


def _name_flags(query: Query) -> list[str]:
    """Let rg skip files by their endings. As a file type, since a glob would override .gitignore."""
    endings = [re.search(r"[A-Za-z0-9_.-]*\Z", glob.rpartition("]")[2]) for glob in query.globs()]
    if not all(ending and ending[0] for ending in endings):
        return []
    either_case = ("".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in e[0]) for e in endings if e)
    return [*(f"--type-add=wanted:*{ending}" for ending in either_case), "--type=wanted"]


def _run(
    command: list[str], query: Query, separator: bytes, *, cwd: str | None = None, stdin: IO[bytes] | None = None
) -> Generator[bytes, None, None]:
    """The records that rg prints before the query's deadline."""
    command = [command[0], "--no-config", "--no-messages", "--no-ignore-messages", *command[1:]]
    # Its complaints fit a pipe, and a file would need room on a disk that may be full.
    with subprocess.Popen(
        command, cwd=cwd, stdin=stdin or subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout and process.stderr
        timer = threading.Timer(max(query.deadline - time.monotonic(), 0), process.kill)
        timer.start()
        try:
            rest = b""
            while chunk := os.read(process.stdout.fileno(), 65536):
                *records, rest = (rest + chunk).split(separator)
                yield from records
            failed = process.wait() == 2
        finally:
            timer.cancel()
            process.kill()
        complaint = process.stderr.read(2000).decode(errors="replace").strip()
    if not query.out_of_time() and failed and query.regex and complaint and "No files were searched" not in complaint:
        raise BridgeError(
            "invalid_regex", f"{clip(complaint, 600)}\nCorrect the expression, or leave regex off for literal text."
        )
