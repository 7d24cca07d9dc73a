"""A git guard is kept on disk while its command runs, so that the next server can check what a killed one could not."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermesbridge.storage import data_folder
from tools.changes import flags
from tools.sandbox import scratch
from tools.sandbox.authorship import Authorship
from tools.sandbox.git_guard import GitGuard
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

MARGIN_SECONDS = 60
"""A command that ends with its server is taken to have run for this long after it was last seen."""


class GuardRecord(NamedTuple):
    guard: GitGuard
    client_name: str
    process_id: int
    ends_with_the_server: bool
    witness_token: str = ""
    witnessed_tops: Sequence[str] = ()

    @property
    def file(self) -> Path:
        """The time of this file says when the command was last seen."""
        return Path(scratch.top(), f"guard-{self.process_id}.json")

    def save(self) -> None:
        draft = self.file.with_name(f"draft-{self.process_id}")
        draft.write_bytes(json.dumps(self._asdict() | {"guard": self.guard.as_json()}).encode())
        draft.replace(self.file)
        self.guard.has_news = False

    @classmethod
    def load(cls, file: Path) -> "GuardRecord":
        stored = json.loads(file.read_bytes())
        return cls(**stored | {"guard": GitGuard.from_json(stored["guard"], stored["process_id"])})

    def refresh(self) -> None:
        """Note that the command still runs, and what the guard has accepted meanwhile."""
        try:
            if self.guard.has_news:
                self.save()
            else:
                os.utime(self.file)
        except OSError as error:
            logger.warning("The guard of process %d could not be saved again: %s", self.process_id, error)

    def remove(self) -> None:
        with suppress(OSError):
            self.file.unlink()


def recover() -> None:
    """Take back what the last server's commands planted for git, and remove their private folders."""
    for file in (data_folder.path() / scratch.FOLDER).glob("guard-*.json"):
        try:
            _check(GuardRecord.load(file), file.stat().st_mtime)
        except Exception:
            logger.exception("What a command of the last server changed for git could not be checked.")
        file.unlink()
    scratch.clear()


def _check(record: GuardRecord, last_seen: float) -> None:
    guard, authorship = record.guard, Authorship()
    if record.ends_with_the_server:  # What changed later is the owner's own work.
        guard.ended_at = last_seen + MARGIN_SECONDS
    if record.witness_token:
        witness = Witness(record.witness_token)
        witness.close()
        if witness.testimony().is_whole:
            authorship = Authorship(witness, record.witnessed_tops)
    guard.check(guard.survey(), authorship)
    tell_the_owner(guard, record.client_name, record.process_id)


def tell_the_owner(guard: GitGuard, client_name: str, process_id: int) -> None:
    """Flag what a guard has taken back or noticed. One command's flags are bounded, however often this is called."""
    source = f"process {process_id}"
    flags.flag(client_name, source, (), dict(guard.reverted[: flags.MAX_FLAGS]))
    flags.flag("", source, guard.noticed[: flags.MAX_FLAGS], {})
    guard.has_untold = False
