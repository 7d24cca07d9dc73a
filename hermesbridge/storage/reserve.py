"""Room that the bridge keeps on its disk, so that the kill switch, `login` and a start work once that disk is full."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from hermesbridge import hooks
from hermesbridge.lib import files
from hermesbridge.lib.files import private_opener
from hermesbridge.storage import data_folder

logger = logging.getLogger(__name__)

FILE = "reserve"
BYTES = 4 * 1024 * 1024
FULL_BYTES = 1024 * 1024
"""A disk with less room than this counts as full."""


def keep() -> None:
    """Give the reserve up if the disk is full, and make it again once there is room to spare."""
    with suppress(OSError):
        file, room = data_folder.path() / FILE, files.room(data_folder.path())
        if room < FULL_BYTES:
            file.unlink()
            logger.warning("The disk of %s is full, so the bridge's reserve is in use. Free some space.", file.parent)
        elif room > 2 * BYTES and not is_whole(file) and not data_folder.is_replaced():
            with open(file, "wb", opener=private_opener) as reserve:
                reserve.write(os.urandom(BYTES))  # Zeros would take no room on a disk that compresses.


def is_whole(file: Path) -> bool:
    """A kill, or a disk that fills again, may have cut its making short."""
    try:
        return file.stat().st_size == BYTES
    except FileNotFoundError:
        return False


def make_room() -> None:
    """Free what can be freed if the disk is full. Call it before the database is opened."""
    try:
        if files.room(data_folder.path()) >= FULL_BYTES:
            return
        if not data_folder.running_server():
            for remove in hooks.when_disk_is_full:
                remove()
        if files.room(data_folder.path()) < FULL_BYTES:
            (data_folder.path() / FILE).unlink()
    except FileNotFoundError:
        pass  # There is no data folder yet, or its reserve is used up.
    except OSError as error:
        logger.info("No room could be made on the full disk. %s", error)
