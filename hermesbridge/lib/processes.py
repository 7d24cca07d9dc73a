"""Ending a child with everything that it started, also after the server has restarted.

Start the child with `start_new_session=True` and with a `new_tag()` under `TAG_VARIABLE` in its environment. Store
`mark(pid)` and the tag. A descendant is then found by its parent, by its session or by the tag, so that it takes
leaving all three to escape.
"""

import os
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

TAG_VARIABLE = "BRIDGE_PROCESS_TAG"

_KILL_SECONDS = 5


def new_tag() -> str:
    return secrets.token_hex(12)


def mark(pid: int) -> str:
    """Text of at most 80 characters that names this process, and no later one with its pid. Empty if it is gone."""
    try:
        if sys.platform != "linux":
            return f"{pid}:{psutil.Process(pid).create_time():.2f}"
        # Ticks since boot, because a start time by the wall clock moves when the clock is set.
        ticks = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
        return f"{pid}:{ticks}:{Path('/proc/sys/kernel/random/boot_id').read_text(encoding='ascii').strip()}"
    except (OSError, IndexError, psutil.Error):
        return ""


def find(recorded: str) -> psutil.Process | None:
    """Give the process of a `mark`, if it still runs."""
    with suppress(ValueError, psutil.Error):
        process = psutil.Process(_pid(recorded))
        if mark(process.pid) == recorded and _runs(process):
            return process
    return None


def end_tree(recorded: str, tag: str = "", *, grace: float = 0.5, just_ended: bool = False) -> None:
    """Ask a marked process and its descendants to end, and kill those left after `grace` seconds. It blocks.

    `just_ended` is for the parent that saw the process end a moment ago: its pid cannot yet be another session's.
    """
    session = None
    if recorded and (just_ended or find(recorded)):
        session = _pid(recorded)
    members = _members(recorded, session, tag, set())
    for member in members:
        with suppress(psutil.Error):
            member.terminate()
    deadline = time.monotonic() + grace
    while any(map(_runs, members)) and time.monotonic() < deadline:
        time.sleep(0.01)
    # Again and again, since one may start another while it is being ended.
    deadline = time.monotonic() + _KILL_SECONDS
    while members and time.monotonic() < deadline:
        members = _members(recorded, session, tag, members)
        if not members:
            break
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        time.sleep(0.01)


def belongs(pid: int, session: int | None, tag: str) -> bool:
    """Tell whether a process is in this session or has this tag. It raises for one that is gone or another user's."""
    return _session_of(pid) == session is not None or _has_tag(pid, tag)


def _members(recorded: str, session: int | None, tag: str, known: set[psutil.Process]) -> set[psutil.Process]:
    found = set(filter(_runs, known))
    if leader := find(recorded):
        found.add(leader)
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid != os.getpid() and belongs(pid, session, tag):
                found.add(psutil.Process(pid))
    below: set[psutil.Process] = set()
    for process in sorted(found, key=lambda each: each.pid):
        if process not in below:
            with suppress(psutil.Error):
                below.update(process.children(recursive=True))
    return set(filter(_runs, found | below))


def _session_of(pid: int) -> int | None:
    return None if sys.platform == "win32" else os.getsid(pid)


def _has_tag(pid: int, tag: str) -> bool:
    if not tag:
        return False
    if sys.platform == "linux":  # Several times quicker than psutil, and this runs for every process.
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            return f"{TAG_VARIABLE}={tag}\0".encode() in file.read()
    return psutil.Process(pid).environ().get(TAG_VARIABLE) == tag


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _pid(recorded: str) -> int:
    return int(recorded.partition(":")[0])
