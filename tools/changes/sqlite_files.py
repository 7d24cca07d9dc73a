"""The files of a SQLite database, which only make sense together: the main one, its logs and its shared memory."""

import os
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing
from hashlib import file_digest

from tools.changes.states import Step
from tools.fs import safe_open

HEADER = b"SQLite format 3\0"
WAL, SHARED_MEMORY = "-wal", "-shm"
BESIDE = (WAL, "-journal", SHARED_MEMORY)


def main_file(path: str) -> str:
    return path.rpartition("-")[0] if path.endswith(BESIDE) else path


def is_database(path: str) -> bool:
    return safe_open.read_start(path, len(HEADER)) == HEADER


def changed_through_a_log(paths: Iterable[str]) -> set[str]:
    """Give the main files whose log is among these paths, and that are not themselves.

    Whoever closes such a database last moves the log into it. So a change keeps it too, as a step that alters nothing.
    """
    paths = set(paths)
    return {main_file(path) for path in paths if path.endswith(WAL)} - paths


def without_traces_of_reading(steps: list[Step]) -> list[Step]:
    """Leave out the shared memory and the empty logs that any reader leaves, unless they come or go with a write."""
    traces = {step for step in steps if _holds_no_data(step) and is_database(main_file(step.path))}
    if not traces:
        return steps
    written = {main_file(step.path) for step in steps if step not in traces and step.before != step.after}
    only_read = {main_file(step.path) for step in traces} - written
    rewritten = {step for step in traces if step.before and step.after}
    return [step for step in steps if step not in rewritten and main_file(step.path) not in only_read]


def _holds_no_data(step: Step) -> bool:
    if step.path.endswith(WAL):
        return all(not (state.size or state.reason) for state in (step.before, step.after) if state)
    return step.path.endswith(SHARED_MEMORY)


def digest_once_closed(main: Iterable[bytes], log: Iterable[bytes]) -> str:
    """Give the digest that a main file has once its log is moved into it. This works on copies of the two."""
    with tempfile.TemporaryDirectory(prefix="hermesbridge-") as folder:
        path = os.path.join(folder, "copy")
        for name, chunks in ((path, main), (path + WAL, log)):
            with open(name, "wb") as file:
                file.writelines(chunks)
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with open(path, "rb") as result:
            return file_digest(result, "sha256").hexdigest()
