"""What a file would hold without the changes of `connect`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermesbridge.connect import record
from hermesbridge.connect.entries import command_in, is_bridge, is_relay, token_in
from hermesbridge.connect.plan import parsing, read
from hermesbridge.connect.record import FileEdit, KeyEdit, Record
from hermesbridge.errors import BridgeError
from hermesbridge.formats import config_file
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib import nested
from hermesbridge.lib.nested import MISSING


def load_record() -> Record:
    """Load the record, with each file where it is now.

    The owner may have moved one and left a link to it, or a program may have saved a copy in a link's place.
    """
    recorded = record.load()
    files = {os.path.realpath(path): edit for path, edit in recorded.files.items()}
    for edit in recorded.files.values():
        path = os.path.realpath(edit.named)
        if path not in files and _is_a_copy(edit, Path(path)):
            files[path] = edit
    return recorded.model_copy(update={"files": files})


def _is_a_copy(edit: FileEdit, path: Path) -> bool:
    """Tell a copy of what `connect` wrote from some other file that the link has been turned to."""
    with suppress(BridgeError, OSError, FormatError):
        data = read(path) or b""
        return record.digest(data) == edit.written or any(
            _is_still(change.value, nested.get(config_file.load(Path(edit.named).name, data), change.keys))
            for change in edit.changes
            if is_bridge(change.value)
        )
    return False


def is_untouched(edit: FileEdit, data: bytes | None) -> bool:
    """Say whether the saved bytes can simply go back."""
    if edit.backup is not None and not record.backup_file(edit.backup).is_file():
        return False
    return data is not None and record.digest(data) == edit.written


def reverted(edit: FileEdit, data: bytes | None) -> bytes | None:
    if is_untouched(edit, data):
        return record.backup_file(edit.backup).read_bytes() if edit.backup else None
    if data is not None:
        file = Path(edit.named)
        with parsing(file):
            for change in reversed(edit.changes):
                data = _undo(file.name, data, change)
    return data


def _undo(name: str, data: bytes, change: KeyEdit) -> bytes:
    keys, now = change.keys, nested.get(config_file.load(name, data), change.keys)
    if change.action == "set" and _is_still(change.value, now):
        earlier = change.before if change.present == len(keys) else MISSING
    elif change.action == "add" and isinstance(now, list) and change.value in now:
        earlier = [item for item in now if item != change.value]
        if not earlier and change.present < len(keys):
            earlier = MISSING
    elif change.action == "remove" and isinstance(now, list) and change.value not in now:
        earlier = [*now[: change.position], change.value, *now[change.position :]]
    else:
        return data
    # The mappings that were made for the entry go with it, unless they hold something else by now.
    while (
        earlier is MISSING
        and len(keys) > change.present + 1
        and len(nested.get(config_file.load(name, data), keys[:-1])) == 1
    ):
        keys = keys[:-1]
    return config_file.put(name, data, keys, earlier)


def _is_still(written: Any, now: Any) -> bool:
    # A server entry stays the bridge's when the owner tunes it, as long as it has the same relay or token.
    if is_relay(written):
        return set(command_in(written)[1:]) ^ set(command_in(now)[1:]) <= {"--follow-cwd"}
    if token := token_in(written):
        return token_in(now) == token
    return bool(now == written)
