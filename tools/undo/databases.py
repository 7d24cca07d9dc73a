"""Databases, whose files go back together or not at all, and never under a program that has them open."""

import os
from collections.abc import Iterable
from contextlib import suppress

from tools.changes.states import Step
from tools.changes.store import MissingContent, Store
from tools.fs import disk, safe_open
from tools.fs.open_files import OpenFiles
from tools.undo.reversal import Reversal

_CLOSE_IT = "Try again once that program has closed it."
_IN_USE = "is open in a program, which would go on with the old file"

_SQLITE = b"SQLite format 3\0"
_SHARED_MEMORY = "-shm"
_BESIDE = ("-wal", "-journal", _SHARED_MEMORY)
_OTHER_KINDS = (".db", ".duckdb", ".mdb", ".ldb", ".realm", ".accdb", ".fdb", ".ibd", ".wt")
_WRITTEN_SINCE = "belongs to a database that has been written since"


def families(chains: dict[str, list[Step]], store: Store) -> list[list[str]]:
    """List each SQLite database that these steps touch, followed by the files that it may have beside it."""
    found = []
    for main in sorted({_main_file(path) for path in chains}):
        if _is_sqlite(main, chains.get(main, []), store):
            found.append([main, *(main + ending for ending in _BESIDE)])
    return found


def take_back(reversal: Reversal, family: list[str], chains: dict[str, list[Step]], recorded_at: float) -> None:
    """Reverse the steps of one database, which the newest change recorded at that time."""
    main, *logs, shared_memory = family
    own = [path for path in family if path in chains]
    trial = Reversal(reversal.store)
    for path in own:
        trial.take_back(chains[path], or_leave=path == shared_memory)
    step, status = chains[own[0]][-1], disk.status_of(main)
    open_files = OpenFiles()
    if any(open_files.is_open(path) for path in family if os.path.lexists(path)):
        if trial.steps or trial.conflicts:
            trial.refuse(step, _IN_USE, main, _CLOSE_IT)
    elif main not in chains and own != [shared_memory] and status and status.st_mtime > recorded_at:
        trial.refuse(step, _WRITTEN_SINCE)
    elif trial.steps:
        for log in logs:
            status = disk.status_of(log)
            if log not in chains and status and status.st_size:
                trial.refuse(step, _WRITTEN_SINCE, log)
    if trial.conflicts:
        reversal.conflicts |= dict.fromkeys(own, list(trial.conflicts.values())[-1])
    else:
        reversal.steps |= trial.steps


def refuse_open_files(reversal: Reversal, chains: dict[str, list[Step]]) -> None:
    """Refuse to replace any other file that a program is writing, such as another kind of database, or a log."""
    open_files = OpenFiles()
    for path, step in reversal.steps.items():
        if path in chains and step.before and step.before.is_file:
            is_in_use = open_files.is_open if path.endswith(_OTHER_KINDS) else open_files.is_being_written
            if is_in_use(path):
                reversal.refuse(chains[path][-1], _IN_USE, remedy=_CLOSE_IT)


def _main_file(path: str) -> str:
    return path.rpartition("-")[0] if path.endswith(_BESIDE) else path


def _is_sqlite(path: str, chain: list[Step], store: Store) -> bool:
    if not chain:
        return safe_open.read_start(path, len(_SQLITE)) == _SQLITE
    states = [state for step in chain for state in (step.before, step.after) if state and state.is_file]
    paged = [state.digest for state in states if state.size and state.size % 512 == 0]
    if not paged:
        return False
    return safe_open.read_start(path, len(_SQLITE)) == _SQLITE or _any_is_sqlite(paged, store)


def _any_is_sqlite(digests: Iterable[str], store: Store) -> bool:
    for digest in digests:
        with suppress(MissingContent):
            if next(store.chunks(digest), b"").startswith(_SQLITE):
                return True
    return False
