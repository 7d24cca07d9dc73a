"""A survey lists what a sandbox must guard in the roots: protected files, repositories and sockets."""

import atexit
import errno
import json
import os
import select
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import program, side_process
from tools.commands.sandbox.surveyor import MAX_FOLDERS
from tools.fs.credential_names import CREDENTIALS
from tools.models import workbench_settings

STUCK_SECONDS = 120

_surveyor: subprocess.Popen[str] | None = None
_lock = threading.Lock()


@dataclass
class Survey:
    suspects: list[str] = field(default_factory=list)
    """The end of each of these fits a protected pattern."""
    holders: list[str] = field(default_factory=list)
    """These files hold a key, a token or a password."""
    git_folders: list[str] = field(default_factory=list)
    pointers: list[str] = field(default_factory=list)
    """These are named `.git`, and are files or links."""
    sockets: list[str] = field(default_factory=list)
    autorun: list[str] = field(default_factory=list)
    """These files and folders have a name that other programs look for."""
    unlisted: list[str] = field(default_factory=list)
    """These folders could not be listed, so they may hold anything."""
    too_large: list[str] = field(default_factory=list)
    """These tops were not walked to their end."""
    seconds: float = 0
    """This is the processor's time that the walk took."""


def take(tops: Iterable[str], skipped: Iterable[str], *, whole: bool = True, read_seconds: float = 0) -> Survey:
    """Walk these real folders, following no link. Unless it must be `whole`, one that is too large is cut short.

    Files that have not been read for secrets are given `read_seconds`, the newest first. A later survey has the rest.
    """
    survey, tops = Survey(), sorted(filter(os.path.isdir, set(tops)))
    patterns = [*CREDENTIALS, *lines(workbench_settings().protected_patterns)]
    request = [patterns, tops, [*skipped, *tops, "/proc", "/sys", "/dev"], read_seconds]
    with _lock:
        # The first try fails if the surveyor has ended for want of work.
        if not (answer := _ask(request) or _ask(request)):
            raise OSError(errno.EIO, "the search for protected files failed, and logs/server.log may say why")
    finds, survey.seconds = json.loads(answer)
    for kind, path in finds:
        getattr(survey, kind).append(path)
    if survey.too_large and whole:
        raise BridgeError(
            "too_large",
            f"{survey.too_large[0]} has over {MAX_FOLDERS:,} folders, "
            "too many to search for protected files before a command.",
            f"The owner can approve single projects in its place, with `{program.NAME} root add PATH`.",
            status=413,
        )
    return survey


def _ask(request: object) -> str:
    """Give the surveyor's answer, or nothing if it has ended."""
    global _surveyor
    process = _surveyor = _surveyor or side_process.start("tools.commands.sandbox.surveyor", Path(__file__).parents[3])
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(json.dumps(request) + "\n")
        process.stdin.flush()
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        if waiting.poll(STUCK_SECONDS * 1000) and (answer := process.stdout.readline()).endswith("\n"):
            return answer
    _stop()
    return ""


@atexit.register
def _stop() -> None:
    global _surveyor
    if process := _surveyor:
        _surveyor = None
        side_process.end(process)
