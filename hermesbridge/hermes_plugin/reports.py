"""Notes for the admin, left as files, so that no turn waits for the bridge and none is lost while it is down."""

import hashlib
import json
import os
import threading
import time

from . import log, shared_folder

MAX_WAITING = 1000
REPEAT_SECONDS = 60

_told: dict[tuple[str, str], float] = {}


def unmapped_account(platform: str, account_id: str, name: str) -> None:
    """Report an account that has no peer. It works on a thread, since it is called on the gateway's event loop."""
    key, now = (platform, account_id), time.monotonic()
    if key in _told and now - _told[key] < REPEAT_SECONDS:
        return
    if len(_told) >= MAX_WAITING:
        _told.clear()
    _told[key] = now
    note = {"kind": "account", "platform": platform, "id": account_id, "name": name[:200]}
    threading.Thread(target=_leave, args=(note,), name="hermesbridge-report").start()


def flagged_card(board: str, card: str, peer: str | None) -> None:
    _leave({"kind": "card", "board": board, "id": card, "peer": peer or ""})


def _leave(note: dict[str, str]) -> None:
    with log.never_failing("reporting to the admin"):
        folder, data = shared_folder.path(shared_folder.REPORTS), json.dumps(note).encode()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if len(os.listdir(folder)) < MAX_WAITING:
            draft = folder / f"{os.urandom(8).hex()}.tmp"
            draft.write_bytes(data)
            draft.replace(folder / f"{hashlib.sha256(data).hexdigest()[:32]}.json")
