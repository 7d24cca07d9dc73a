"""What a client itself wrote in a file is no secret from clients, such as the made-up token of a test.

Each fact is an empty file in the data folder, named by a digest of the path and of what was written there.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from hermesbridge.storage import data_folder
from tools.access import secret_content, tracked_content

FOLDER = "own"
MAX_FACTS = 20_000
MAX_FACTS_OF_A_FILE = 100


def add(path: str, facts: Iterable[str]) -> None:
    """Note secrets that a client put in a file, or the digest of all that it put there."""
    with suppress(OSError):  # The file then stays hidden.
        for fact in sorted(facts)[:MAX_FACTS_OF_A_FILE]:
            (data_folder.folder(FOLDER) / _name(path, fact)).touch(mode=0o600)


def has(path: str, fact: str) -> bool:
    return (data_folder.path() / FOLDER / _name(path, fact)).exists()


def content_of(real: str) -> bytes | None:
    """Give a file's content if a client wrote all of it, or could have copied it from git."""
    data = secret_content.read(real)
    is_known = has(real, digest(data)) or tracked_content.is_copy_of_a_namesake(real, data)
    if is_known and secret_content.is_all_of(real, data):
        return data
    return None


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def forget(_cutoff: datetime) -> None:
    """Keep the newest facts. Their age does not count, since the files stay."""
    facts = list((data_folder.path() / FOLDER).glob("*"))
    for fact in sorted(facts, key=os.path.getmtime)[:-MAX_FACTS]:
        fact.unlink()


def _name(path: str, fact: str) -> str:
    return digest(f"{path}\0{fact}".encode(errors="backslashreplace"))
