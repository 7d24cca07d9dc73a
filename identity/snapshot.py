"""The file that the plugin resolves from, so that memory stays right while the bridge is down."""

import json
import logging
import os
import threading
from pathlib import Path
from typing import Any

from django.db import transaction

from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin import shared_folder
from hermesbridge.hermes_plugin.resolver import Directory
from hermesbridge.lib import files
from hermesbridge.storage import data_folder
from identity import peers

logger = logging.getLogger(__name__)

_thread = threading.local()


def path(name: str = shared_folder.SNAPSHOT) -> Path:
    """Give the snapshot, or another file that the bridge shares with the plugin."""
    return hermes.root_home() / shared_folder.FOLDER / name


def link() -> dict[str, Any]:
    """Give what `connect hermes` left for the plugin; empty if it was not run, or was run for another data folder."""
    found = _any_link()
    return found if os.path.realpath(found.get("home", "/")) == os.path.realpath(data_folder.path()) else {}


def _any_link() -> dict[str, Any]:
    try:
        found = json.loads(path(shared_folder.LINK).read_bytes())
    except (OSError, ValueError):
        return {}
    if isinstance(found, dict) and isinstance(found.get("home"), str):
        return found
    return {}


def render(directory: Directory) -> bytes:
    return json.dumps(directory.as_json(), indent=1).encode() + b"\n"


def holds(directory: Directory) -> bool:
    return files.holds(path(), render(directory))


def publish() -> None:
    """Bring the snapshot up to date. With no Hermes there is nobody to read it, and `connect` writes it later."""
    if not hermes.root_home().is_dir():
        return
    # A data folder that is only being tried out must not replace the mappings of the one that is connected.
    if _any_link() and not link():
        return
    try:
        # The database's write lock orders writers in every process, so an older state never replaces a newer.
        with transaction.atomic():
            if not holds(directory := peers.load()):
                path().parent.mkdir(mode=0o700, exist_ok=True)
                files.write_atomically(path(), render(directory))
    except OSError as error:
        raise BridgeError(
            "snapshot_failed",
            f"The change is saved, but Hermes does not see it yet: {path()} cannot be written ({error.strerror}).",
            "Make that folder writable; a running bridge then writes it by itself.",
            status=503,
        ) from None


def publish_on_commit(**_: Any) -> None:
    _thread.changed = True
    transaction.on_commit(_publish_once)


def _publish_once() -> None:
    """Write once for a transaction, however many rows it changed."""
    if _thread.changed:
        _thread.changed = False
        try:
            publish()
        except BridgeError as error:
            logger.error("%s", error.message)
