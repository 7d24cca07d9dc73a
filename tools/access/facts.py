"""Small facts about paths, which any thread can look up without the database.

Each is a file in a folder of the data folder, named by a digest of the path and the fact.
It is empty, or holds a digest of some content.
"""

import hashlib
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from hermesbridge.storage import data_folder

logger = logging.getLogger(__name__)

MAX_FACTS = 20_000
_DIGEST_LENGTH = 64


@dataclass(frozen=True)
class Facts:
    folder: str

    def add(self, path: str, fact: str) -> None:
        with suppress(OSError):  # A fact that is missing only makes the bridge more careful.
            (data_folder.folder(self.folder) / _name(path, fact)).touch(mode=0o600)

    def has(self, path: str, fact: str) -> bool:
        return (data_folder.path() / self.folder / _name(path, fact)).exists()

    def set_digest(self, path: str, fact: str, digest: str) -> None:
        """It is written over the one before, so that a reader never finds the file empty."""
        file = os.path.join(data_folder.path(), self.folder, _name(path, fact))
        try:
            if not os.path.isdir(os.path.dirname(file)):
                data_folder.folder(self.folder)
            with open(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as opened:
                opened.write(digest.ljust(_DIGEST_LENGTH).encode())
        except OSError as error:
            logger.warning("A digest is not kept in %s: %s", self.folder, error)

    def digest_of(self, path: str, fact: str) -> str | None:
        try:
            with open(os.path.join(data_folder.path(), self.folder, _name(path, fact)), "rb", buffering=0) as opened:
                return opened.read(_DIGEST_LENGTH).decode(errors="replace").rstrip()
        except FileNotFoundError:
            return None

    def forget(self, _cutoff: datetime) -> None:
        """Keep the newest facts. Their age does not count, since their files stay."""
        facts = list((data_folder.path() / self.folder).glob("*"))
        for fact in sorted(facts, key=os.path.getmtime)[:-MAX_FACTS]:
            fact.unlink()


def _name(path: str, fact: str) -> str:
    return hashlib.sha256(f"{path}\0{fact}".encode(errors="backslashreplace")).hexdigest()
