"""Colouring source code with Pygments, in a process of its own: on some texts a lexer's pattern runs for hours.

The process starts at the first request, answers one line of JSON with another, and ends with its input.
"""

import atexit
import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 300_000
SECONDS = 0.5
"""A text gets so much CPU time, and the rest of it stays plain."""
STUCK_SECONDS = 4
CLASSES = {"c": "comment", "k": "keyword", "s": "string", "v": "constant", "n": "name"}
"""The CSS class for each letter of an answer. Any other character is plain."""

_LETTERS = {
    "c": ("Comment",),
    "k": ("Keyword", "Operator.Word"),
    "s": ("Literal.String",),
    "v": ("Literal.Number", "Name.Builtin", "Name.Attribute"),
    "n": ("Name.Function", "Name.Class", "Name.Decorator", "Name.Tag", "Generic.Heading", "Generic.Subheading"),
}

_process: subprocess.Popen[bytes] | None = None
_turn = threading.Lock()


def letters(name: str, text: str, wanted: int) -> str:
    """Give a letter for each of a file's first `wanted` characters, or for as many as there was time for."""
    global _process
    request = json.dumps([name, text[:MAX_CHARACTERS], wanted]).encode() + b"\n"
    with _turn:
        try:
            if _process is None:
                _process = _start()
            return _ask(_process, request)
        except (OSError, ValueError) as error:
            logger.warning("A diff of %r is shown without colours: %r", name, error)
            _stop()
            return ""


def _start() -> subprocess.Popen[bytes]:
    code = "import sys; sys.path[:] = sys.argv[1:]; from tools.changes.colours import serve; serve()"
    command = [sys.executable, "-I", "-S", "-c", code, str(Path(__file__).parents[2]), *filter(None, sys.path)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, cwd=os.path.abspath(os.sep))


def _ask(process: subprocess.Popen[bytes], request: bytes) -> str:
    assert process.stdin and process.stdout
    watchdog = threading.Timer(STUCK_SECONDS, process.kill)
    watchdog.start()
    try:
        process.stdin.write(request)
        process.stdin.flush()
        return str(json.loads(process.stdout.readline()))
    finally:
        watchdog.cancel()


@atexit.register
def _stop() -> None:
    global _process
    if _process:
        with suppress(OSError), _process:
            _process.kill()
    _process = None


def serve() -> None:
    for line in sys.stdin.buffer:
        sys.stdout.write(json.dumps(_colour(*json.loads(line))) + "\n")
        sys.stdout.flush()


def _colour(name: str, text: str, wanted: int) -> str:
    lexer = _lexer_for(name)
    if lexer is None:
        return ""
    found: list[str] = []
    deadline = time.process_time() + SECONDS
    for _, token, value in lexer.get_tokens_unprocessed(text + "\n"):
        found += _letter_of(token) * len(value)
        if len(found) >= wanted or time.process_time() > deadline:
            break
    return "".join(found[:wanted])


@lru_cache(maxsize=1000)
def _lexer_for(name: str) -> Any:
    from pygments.lexers import find_lexer_class_for_filename

    found = find_lexer_class_for_filename(name)
    return found and found()


@lru_cache(maxsize=1000)
def _letter_of(token: tuple[str, ...]) -> str:
    kind = ".".join(token)
    return next((letter for letter, families in _LETTERS.items() if kind.startswith(families)), " ")
