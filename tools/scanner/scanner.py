"""A side process runs a module of this program beside the server, and answers it on stdin and stdout.

The server's side of the scanner process. It is started at the first scan, and used only under the journal's lock.

A survey lists what a sandbox must guard in the roots: protected files, repositories and sockets.
"""

import atexit
import errno
import hashlib
import json
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import bounded, program
from hermesbridge.storage import data_folder
from tools import protected_names
from tools.access import clients_own, secret_content
from tools.access.paths import PathAccess, hermes_homes
from tools.changes.states import SKIPPED
from tools.fs.paths import is_inside
from tools.models import Change, workbench_settings
from tools.models.changes import Checkpoint
from tools.protected_names import CREDENTIALS
from tools.scanner.protocol import ScanLimits, ScanQuestion, ScanRequest, ScanResult, ScanStatus
from tools.scanner.surveyor import MAX_FOLDERS


def start(module: str, folder: Path) -> subprocess.Popen[str]:
    """Run the `main` of a module that is imported from `folder`, untouched by Python's environment variables.

    The process outlives a Ctrl-C, after which the commands that are ended still need it.
    """
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", code, str(folder), *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=os.path.abspath(os.sep),
        encoding="ascii",
        start_new_session=True,
    )


def end(process: subprocess.Popen[str]) -> None:
    """Kill a side process, close its pipes, and wait for it."""
    process.kill()
    with suppress(OSError), process:
        pass


LIMITS = ScanLimits()
SLICE_SECONDS = 1.0
"""Long work is cut into slices, between which patches and other commands have their turn."""
WHOLE_SECONDS = 15.0
STUCK_SECONDS = 120
IDLE_SECONDS = 1800

_process: subprocess.Popen[str] | None = None
_last_used = 0.0


def last_change() -> int:
    return Change.objects.values_list("pk", flat=True).first() or 0


def scan(top: str, *, begins: bool, seconds: float = SLICE_SECONDS, wanted: Sequence[str] = ()) -> ScanResult:
    """Bring the index of a folder up to date, and tell the checkpoints that are open on it what changed."""
    path_access = PathAccess(None)
    related = [root for root in path_access.every_root if is_inside(root.real, top) or is_inside(top, root.real)]
    fences = [root.real for root in related if root.real != top and is_inside(root.real, top)]
    deciding = workbench_settings().protected_patterns, hermes_homes(), [(r.real, r.enabled) for r in related]
    request = ScanRequest(
        data_folder=str(data_folder.folder()),
        top=top,
        policy=hashlib.sha256(json.dumps([deciding, protected_names.CREDENTIALS, LIMITS]).encode()).hexdigest(),
        fences=fences,
        watchers=[token for token, roots in Checkpoint.objects.values_list("token", "roots") if top in roots],
        last_change=last_change(),
        begins=begins,
        seconds=seconds,
        wanted=[path for path in wanted if is_inside(path, top) and not any(is_inside(path, f) for f in fences)],
        limits=LIMITS,
    )

    overrun = bounded.Overrun()
    try:
        process = _running()
        with bounded.watching(process, time.monotonic() + STUCK_SECONDS) as overrun:
            message = _exchange(process, request)
            while "question" in message:
                paths = [path for path in message["paths"] if path not in fences]
                message = _exchange(process, _not_to_copy(path_access, message["question"], paths))
        return ScanResult._make(message["answer"])
    except (OSError, ValueError):
        stop()
        if overrun:
            return ScanResult(ScanStatus.FAILED, "The scan needs too much time or memory")
        return ScanResult(ScanStatus.FAILED, "The scanner stopped; logs/server.log may say why")
    except BaseException:  # It would take the next request for the answer that it waits for.
        stop()
        raise


def _not_to_copy(path_access: PathAccess, question: str, paths: list[str]) -> dict[str, str]:
    """Pick what is protected. A file that a command made under such a name is copied, unless it has a password."""
    if question == ScanQuestion.BY_CONTENT:
        return {path: SKIPPED for path in paths if path_access.secrets_in(path)}
    picked = {}
    for path in paths:
        if not path_access.hides(path, os.path.isdir(path) and not os.path.islink(path)):
            continue
        data = clients_own.content_of(path)
        if data is None:
            picked[path] = SKIPPED
        elif secret_content.in_data(path, data) or secret_content.in_settings(secret_content.decoded(data)):
            picked[path] = clients_own.digest(data)
    return picked


def is_idle() -> bool:
    return _process is not None and time.monotonic() - _last_used > IDLE_SECONDS


@atexit.register
def stop() -> None:
    """End the scanner. Whatever it had not committed is found again by the next scan."""
    global _process
    if process := _process:
        _process = None
        end(process)


def _running() -> subprocess.Popen[str]:
    global _process, _last_used
    _last_used = time.monotonic()
    if _process is None or _process.poll() is not None:
        stop()
        _process = start("tools.scanner.main", Path(__file__).parents[2])
    return _process


def _exchange(process: subprocess.Popen[str], message: object) -> dict[str, Any]:
    assert process.stdin and process.stdout
    process.stdin.write(json.dumps(message) + "\n")
    process.stdin.flush()
    return dict(json.loads(process.stdout.readline()))


SURVEY_STUCK_SECONDS = 120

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


def survey(tops: Iterable[str], skipped: Iterable[str], *, whole: bool = True, read_seconds: float = 0) -> Survey:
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
    process = _surveyor = _surveyor or start("tools.scanner.surveyor", Path(__file__).parents[2])
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(json.dumps(request) + "\n")
        process.stdin.flush()
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        if waiting.poll(SURVEY_STUCK_SECONDS * 1000) and (answer := process.stdout.readline()).endswith("\n"):
            return answer
    _stop()
    return ""


@atexit.register
def _stop() -> None:
    global _surveyor
    if process := _surveyor:
        _surveyor = None
        end(process)
