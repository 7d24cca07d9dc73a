"""Small facts about paths, which any thread can look up without the database.

Each is an empty file in a folder of the data folder, named by a digest of the path and the fact.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from hermesbridge.storage import data_folder

MAX_FACTS = 20_000


@dataclass(frozen=True)
class Facts:
    folder: str

    def add(self, path: str, fact: str) -> None:
        with suppress(OSError):  # A fact that is missing only makes the bridge more careful.
            (data_folder.folder(self.folder) / _name(path, fact)).touch(mode=0o600)

    def has(self, path: str, fact: str) -> bool:
        return (data_folder.path() / self.folder / _name(path, fact)).exists()

    def forget(self, _cutoff: datetime) -> None:
        """Keep the newest facts. Their age does not count, since their files stay."""
        facts = list((data_folder.path() / self.folder).glob("*"))
        for fact in sorted(facts, key=os.path.getmtime)[:-MAX_FACTS]:
            fact.unlink()


def _name(path: str, fact: str) -> str:
    return hashlib.sha256(f"{path}\0{fact}".encode(errors="backslashreplace")).hexdigest()
