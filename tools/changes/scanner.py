"""The server's side of the scanner process. It is started at the first scan, and used only under the journal's lock."""

import atexit
import hashlib
import json
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hermesbridge.lib import bounded, side_process
from hermesbridge.storage import data_folder
from tools.access import clients_own, secret_content, settings_files, view
from tools.access.view import Confinement
from tools.changes.scanning.protocol import Answer, Limits, Question, Request, Status
from tools.changes.states import SKIPPED
from tools.fs import credential_names
from tools.fs.paths import is_inside
from tools.models import Change, workbench_settings
from tools.models.changes import Checkpoint

LIMITS = Limits()
SLICE_SECONDS = 1.0
"""Long work is cut into slices, between which patches and other commands have their turn."""
WHOLE_SECONDS = 15.0
STUCK_SECONDS = 120
IDLE_SECONDS = 1800

_process: subprocess.Popen[str] | None = None
_last_used = 0.0


def last_change() -> int:
    return Change.objects.values_list("pk", flat=True).first() or 0


def scan(top: str, *, begins: bool, seconds: float = SLICE_SECONDS, wanted: Sequence[str] = ()) -> Answer:
    """Bring the index of a folder up to date, and tell the checkpoints that are open on it what changed."""
    confinement = Confinement(None)
    related = [root for root in confinement.every_root if is_inside(root.real, top) or is_inside(top, root.real)]
    fences = [root.real for root in related if root.real != top and is_inside(root.real, top)]
    deciding = workbench_settings().protected_patterns, view.hermes_homes(), [(r.real, r.enabled) for r in related]
    request = Request(
        data_folder=str(data_folder.folder()),
        top=top,
        policy=hashlib.sha256(json.dumps([deciding, credential_names.CREDENTIALS, LIMITS]).encode()).hexdigest(),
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
                message = _exchange(process, _not_to_copy(confinement, message["question"], paths))
        return Answer._make(message["answer"])
    except (OSError, ValueError):
        stop()
        if overrun:
            return Answer(Status.FAILED, "The scan needs too much time or memory")
        return Answer(Status.FAILED, "The scanner stopped; logs/server.log may say why")
    except BaseException:  # It would take the next request for the answer that it waits for.
        stop()
        raise


def _not_to_copy(confinement: Confinement, question: str, paths: list[str]) -> dict[str, str]:
    """Pick what is protected. A file that a command made under such a name is copied, unless it has a password."""
    if question == Question.BY_CONTENT:
        return {path: SKIPPED for path in paths if confinement.secrets_in(path)}
    picked = {}
    for path in paths:
        if not confinement.hides(path, os.path.isdir(path) and not os.path.islink(path)):
            continue
        data = clients_own.content_of(path)
        if data is None:
            picked[path] = SKIPPED
        elif secret_content.in_data(path, data) or settings_files.secrets_in(secret_content.decoded(data)):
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
        side_process.end(process)


def _running() -> subprocess.Popen[str]:
    global _process, _last_used
    _last_used = time.monotonic()
    if _process is None or _process.poll() is not None:
        stop()
        _process = side_process.start("tools.changes.scanning.worker", Path(__file__).parents[2])
    return _process


def _exchange(process: subprocess.Popen[str], message: object) -> dict[str, Any]:
    assert process.stdin and process.stdout
    process.stdin.write(json.dumps(message) + "\n")
    process.stdin.flush()
    return dict(json.loads(process.stdout.readline()))
