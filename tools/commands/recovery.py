"""A command's guard is kept on disk while it runs, so that the next server can check what a killed one could not."""

import logging
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermesbridge.storage import data_folder
from tools.commands import flagging
from tools.commands.sandbox import scratch
from tools.commands.sandbox.git_guard import Guard

logger = logging.getLogger(__name__)

MARGIN_SECONDS = 60
"""A command that ends with its server is taken to have run for this long after it was last seen."""


class Kept(NamedTuple):
    guard: Guard
    client_name: str
    process_id: int
    ends_with_the_server: bool

    @property
    def file(self) -> Path:
        """The time of this file says when the command was last seen."""
        return Path(scratch.top(), f"guard-{self.process_id}")

    def save(self) -> None:
        draft = self.file.with_name(f"draft-{self.process_id}")
        draft.write_bytes(pickle.dumps(self))
        draft.replace(self.file)

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self.file)

    def remove(self) -> None:
        with suppress(OSError):
            self.file.unlink()


def recover() -> None:
    """Take back what the last server's commands planted for git, and remove their private folders."""
    for file in (data_folder.path() / scratch.FOLDER).glob("guard-*"):
        try:
            kept: Kept = pickle.loads(file.read_bytes())
            if kept.ends_with_the_server:  # What changed later is the owner's own work.
                kept.guard.ended_at = file.stat().st_mtime + MARGIN_SECONDS
            reverted = kept.guard.check(kept.guard.survey())
            flagging.flag(kept.client_name, f"process {kept.process_id}", (), dict(reverted))
        except Exception:
            logger.exception("What a command of the last server changed for git could not be checked.")
        file.unlink()
    scratch.clear()
