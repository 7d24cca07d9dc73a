"""The server's side of the scanner: `scan` and `survey`. The first call starts the process, which ends once idle."""

import atexit
import errno
import hashlib
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

import psutil

from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import program
from hermesbridge.storage import data_folder
from tools.access import client_written_secrets, secret_content
from tools.access.paths import PathAccess, hermes_homes
from tools.changes import retention
from tools.changes.states import SKIPPED
from tools.fs.paths import fold, is_inside
from tools.models import Change, workbench_settings
from tools.models.changes import Checkpoint
from tools.protected_names import CREDENTIALS
from tools.scanner.protocol import (
    MAX_SURVEYED_FOLDERS,
    MessagePipe,
    ScanLimits,
    ScanQuestion,
    ScanRequest,
    ScanResult,
    ScanStatus,
    Survey,
    SurveyRequest,
)
from tools.scanner.surveyor import Suspects

logger = logging.getLogger(__name__)

MAX_ENTRIES = 300_000
SLICE_SECONDS = 1.0
"""Long work is cut into slices, between which patches and other commands have their turn."""
WHOLE_SECONDS = 15.0
STUCK_SECONDS = 120
IDLE_SECONDS = 1800
MAX_MEMORY_BYTES = 1536 * 1024**2
_LOOK_SECONDS = 0.02
_INDEX_FORMAT = 2
_DEEP = 40
"""To match every pattern to a path with more names than this would make deep nesting cost its square."""

T = TypeVar("T")


def last_change() -> int:
    return Change.objects.values_list("pk", flat=True).first() or 0


def limits() -> ScanLimits:
    most = retention.most_bytes()
    return ScanLimits(MAX_ENTRIES, tree_bytes=most // 4, history_bytes=most // 8)


def scan(
    top: str, *, begins: bool, seconds: float = SLICE_SECONDS, wanted: Sequence[str] = (), quick: bool = False
) -> ScanResult:
    """Bring the index of a folder up to date, and tell the checkpoints that are open on it what changed.

    The caller must hold the folder's lock. A `quick` scan trusts the watch, and leaves large files for a later one.
    While work with no witness is open there, which has only the scans to go by, none is quick.
    """
    path_access = PathAccess(None)
    related = [root for root in path_access.every_root if is_inside(root.real, top) or is_inside(top, root.real)]
    fences = [root.real for root in related if root.real != top and is_inside(root.real, top)]
    deciding = workbench_settings().protected_patterns, hermes_homes(), [(r.real, r.enabled) for r in related]
    every_open = Checkpoint.objects.values_list("token", "roots", "at", "witnessed", named=True)
    points = [point for point in every_open if top in point.roots]
    request = ScanRequest(
        data_folder=str(data_folder.folder()),
        top=top,
        policy=hashlib.sha256(json.dumps([deciding, CREDENTIALS, _INDEX_FORMAT]).encode()).hexdigest(),
        fences=fences,
        checkpoints=[point.token for point in points],
        opened_at=min((point.at.timestamp() for point in points), default=time.time()),
        is_nested=bool(points) and all(_lies_in_another(top, point.roots) for point in points),
        last_change=last_change(),
        begins=begins,
        quick=quick and all(point.witnessed for point in points),
        seconds=seconds,
        is_the_last_try=seconds >= WHOLE_SECONDS,
        wanted=[path for path in wanted if is_inside(path, top) and not any(is_inside(path, f) for f in fences)],
        limits=limits(),
    )
    try:
        result = _ask("scans", partial(_see_scan_through, request, path_access), patience=seconds if quick else -1)
    except ScannerStopped as error:
        return ScanResult(ScanStatus.FAILED, str(error.strerror))
    if result.needs_a_sweep and result.status == ScanStatus.READY:
        retention.free_space()
    return result


def _lies_in_another(top: str, tops: list[str]) -> bool:
    return any(other != top and is_inside(top, other) and os.path.isdir(other) for other in tops)


def _see_scan_through(request: ScanRequest, path_access: PathAccess, channel: MessagePipe) -> ScanResult:
    channel.send(request)
    message = channel.receive()
    while "question" in message:
        paths = [path for path in message["paths"] if path not in request.fences]
        channel.send(_not_to_copy(path_access, message["question"], paths))
        message = channel.receive()
    return ScanResult._make(message["result"])


def _not_to_copy(path_access: PathAccess, question: str, paths: list[str]) -> dict[str, str]:
    """Pick what is protected. A file that a command made under such a name is copied, unless it has a password."""
    if question == ScanQuestion.BY_CONTENT:
        return {path: SKIPPED for path in paths if path_access.secrets_in(path)}
    picked = {}
    for path in paths:
        if path.count(os.sep) > _DEEP and not _may_be_hidden_itself(path_access, path):
            continue
        if not path_access.hides(path, os.path.isdir(path) and not os.path.islink(path)):
            continue
        data = client_written_secrets.content_of(path)
        if data is None:
            picked[path] = SKIPPED
        elif secret_content.holds_a_password(path, data):
            picked[path] = client_written_secrets.digest(data)
    return picked


def _may_be_hidden_itself(path_access: PathAccess, path: str) -> bool:
    """Tell quickly whether a path could be hidden, given that its folder is not."""
    suspects = _suspects(workbench_settings().protected_patterns)
    return suspects.has(path, fold(os.path.basename(path))) or path_access.shuts(path, True)


@lru_cache(maxsize=1)
def _suspects(patterns: str) -> Suspects:
    return Suspects([*CREDENTIALS, *lines(patterns)])


def survey(tops: Iterable[str], skipped: Iterable[str], *, whole: bool = True, read_seconds: float = 0) -> Survey:
    """Walk these real folders, following no link. Unless it must be `whole`, one that is too large is cut short.

    Files that have not been read for secrets are given `read_seconds`, the newest first. A later survey has the rest.
    """
    tops = sorted(filter(os.path.isdir, set(tops)))
    request = SurveyRequest(
        data_folder=str(data_folder.path()),
        patterns=[*CREDENTIALS, *lines(workbench_settings().protected_patterns)],
        tops=tops,
        stops=[*skipped, *tops, "/proc", "/sys", "/dev"],
        read_seconds=read_seconds,
    )
    found = _ask("surveys", partial(_see_survey_through, request))
    if found.too_large and whole:
        raise BridgeError(
            "too_large",
            f"{found.too_large[0]} has over {MAX_SURVEYED_FOLDERS:,} folders, "
            "too many to search for protected files before a command.",
            f"The owner can approve single projects in its place, with `{program.NAME} root add PATH`.",
            status=413,
        )
    return found


def _see_survey_through(request: SurveyRequest, channel: MessagePipe) -> Survey:
    channel.send(request)
    return Survey(**channel.receive())


class ScannerStopped(OSError):
    """The scanner could not answer. `strerror` says why."""


class ScannerProcess:
    """The running process, with the thread that ends it when it is stuck, too large or idle."""

    def __init__(self) -> None:
        self.channels: dict[str, MessagePipe] = {}
        self.overdrawn_by: set[str] = set()
        """The channels whose requests it was killed for."""
        self._asked_at: dict[str, float] = {}
        self._woken = threading.Event()
        if sys.platform == "win32":  # It has no sandbox to survey for.
            self.popen = _spawn(None)
        else:
            ours, its = socket.socketpair()
            with ours, its:
                self.popen = _spawn(its.fileno())
                self.channels["surveys"] = MessagePipe(ours.makefile("rb"), ours.makefile("wb"))
        assert self.popen.stdin and self.popen.stdout
        self.channels["scans"] = MessagePipe(self.popen.stdout, self.popen.stdin)
        try:
            threading.Thread(target=self._watch, name="scanner", daemon=True).start()
        except BaseException:
            self.end()
            raise

    def converse(self, name: str, talk: Callable[[MessagePipe], T]) -> T:
        self._asked_at[name] = time.monotonic()
        self._woken.set()
        try:
            return talk(self.channels[name])
        except BaseException:  # It would take the next request for the answer that it waits for.
            self.end()
            raise
        finally:
            del self._asked_at[name]

    def end(self) -> None:
        self.popen.kill()
        self.popen.wait()
        for channel in self.channels.values():
            for stream in (channel.incoming, channel.outgoing):
                with suppress(OSError):
                    stream.close()
        self._woken.set()

    def _watch(self) -> None:
        while self.popen.poll() is None and self._woken.wait(IDLE_SECONDS):
            self._woken.clear()
            while self._asked_at and not self.overdrawn_by:
                time.sleep(_LOOK_SECONDS)
                self.overdrawn_by = self._overdrawing()
            if self.overdrawn_by:
                logger.warning("The scanner is ended: its %s need too much time or memory.", min(self.overdrawn_by))
                break
        self.end()

    def _overdrawing(self) -> set[str]:
        asked_at = self._asked_at.copy()
        with suppress(psutil.Error):  # It has just ended.
            if psutil.Process(self.popen.pid).memory_info().rss > MAX_MEMORY_BYTES:
                return set(asked_at)
        return {name for name, since in asked_at.items() if time.monotonic() - since > STUCK_SECONDS}


def _spawn(survey_socket: int | None) -> subprocess.Popen[bytes]:
    """Start the process, untouched by Python's environment variables.

    It outlives a Ctrl-C, after which the commands that are ended still need it.
    """
    code = f"import sys; sys.path[:] = sys.argv[1:]; from tools.scanner.main import main; main({survey_socket})"
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", code, str(Path(__file__).parents[2]), *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=os.path.abspath(os.sep),
        pass_fds=() if survey_socket is None else (survey_socket,),
        start_new_session=True,
    )


_process: ScannerProcess | None = None
_starting = threading.Lock()
_turns = {"scans": threading.Lock(), "surveys": threading.Lock()}


def _ask(name: str, talk: Callable[[MessagePipe], T], patience: float = -1) -> T:
    """Have one conversation on a channel, waiting for its turn no longer than any `patience` that is given.

    It gets a second try, since the process may end for the other channel's sake, or for having been idle.
    """
    if not _turns[name].acquire(timeout=patience):
        raise ScannerStopped(errno.EBUSY, "The scanner is busy with another folder")
    try:
        for _ in range(2):
            process = None
            try:
                process = _running()
                return process.converse(name, talk)
            except (OSError, EOFError, ValueError) as error:
                if process and name in process.overdrawn_by:
                    raise ScannerStopped(errno.EIO, "The scan needs too much time or memory") from None
                logger.warning("The scanner gave no answer: %r", error)
    finally:
        _turns[name].release()
    raise ScannerStopped(errno.EIO, "The scanner stopped; logs/server.log may say why")


def _running() -> ScannerProcess:
    global _process
    with _starting:
        if _process is None or _process.popen.poll() is not None:
            stop()
            _process = ScannerProcess()
        return _process


@atexit.register
def stop() -> None:
    """End the scanner. Whatever it had not committed is found again by the next scan."""
    global _process
    process, _process = _process, None
    if process:
        process.end()
