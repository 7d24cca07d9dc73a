"""Databases, whose files go back together or not at all, and never under a program that has them open."""

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tools.changes import sqlite_files, states
from tools.changes.sqlite_files import WAL
from tools.changes.standing import Share
from tools.changes.states import PathState, Step
from tools.changes.store import MissingContent, Store
from tools.fs import disk, safe_open
from tools.fs.open_files import OpenFiles
from tools.undo.reversal import Reversal

logger = logging.getLogger(__name__)

_CLOSE_IT = "Try again once that program has closed it."
_IN_USE = "is open in a program, which would go on with the old file"

_CHUNK_BYTES = 1024**2
_OTHER_KINDS = (".db", ".duckdb", ".mdb", ".ldb", ".realm", ".accdb", ".fdb", ".ibd", ".wt")
_WRITTEN_SINCE = "is a database that has been written since"
_SET_IT_ASIDE = (
    "Undo any later change to it first. Or, to have both versions, rename it and any -wal file beside it, "
    "and repeat this undo with its old path named."
)


def families(chains: dict[str, list[Step]], store: Store) -> list[list[str]]:
    """List each SQLite database that these steps touch, followed by the files that it may have beside it."""
    found = []
    for main in sorted({sqlite_files.main_file(path) for path in chains}):
        if _is_sqlite(main, chains.get(main, []), store):
            found.append([main, *(main + ending for ending in sqlite_files.BESIDE)])
    return found


def take_back(reversal: Reversal, family: list[str], shares: list[Share], *, is_named: bool) -> None:
    """Reverse what some changes, the newest first, did to one database. A named one comes back if it has gone since."""
    main, wal, journal, shared_memory = family
    steps = [[step for step in share.steps if step.path in family] for share in shares]
    chains = states.by_path(step for each in steps for step in each)
    own = [path for path in family if path in chains]
    step, trial = chains[own[0]][-1], Reversal(reversal.store)
    for path in own:
        trial.take_back(chains[path], or_leave=path == shared_memory)
    has_moved_on = main in chains and wal in chains and not (_is_as_left(chains[main]) and _is_as_left(chains[wal]))
    open_files = OpenFiles()
    if any(open_files.is_open(path) for path in family if os.path.lexists(path)):
        if trial.steps or trial.conflicts or has_moved_on:
            trial.refuse(step, _IN_USE, main, _CLOSE_IT)
    elif is_named and main in chains and not any(map(os.path.lexists, (main, wal, journal))):
        trial = _rewound([main, wal, journal], chains, reversal.store)
    elif has_moved_on:
        if _holds_what_was_left(main, steps, reversal.store) and not _has_content(journal):
            trial = _rewound([main, wal, journal], chains, reversal.store)
        else:
            _refuse_as_written(trial, step, main, chains)
    else:
        has_a_later_log = any(log not in chains and _has_content(log) for log in (wal, journal))
        has_a_later_main = main not in chains and own != [shared_memory] and _is_newer(main, shares)
        if has_a_later_main or (trial.steps and has_a_later_log):
            _refuse_as_written(trial, step, main, chains)
    if trial.conflicts:
        reversal.conflicts |= dict.fromkeys(own, trial.conflicts.get(step.path) or [*trial.conflicts.values()][-1])
    else:
        reversal.steps |= trial.steps


def _is_as_left(chain: list[Step]) -> bool:
    found = [*(step.before for step in chain[1:]), states.present(chain[0].path)]
    return all(states.same_content(step.after, state) for step, state in zip(chain, found, strict=True))


def _has_content(path: str) -> bool:
    status = disk.status_of(path)
    return bool(status and status.st_size)


def _is_newer(main: str, shares: list[Share]) -> bool:
    status = disk.status_of(main)
    return status is not None and status.st_mtime > max(share.change.at for share in shares).timestamp()


def _refuse_as_written(trial: Reversal, step: Step, main: str, chains: dict[str, list[Step]]) -> None:
    is_kept = main in chains and chains[main][0].before is not None
    trial.refuse(step, _WRITTEN_SINCE, main, _SET_IT_ASIDE if is_kept else "Reverse that part by hand.")


def _rewound(paths: list[str], chains: dict[str, list[Step]], store: Store) -> Reversal:
    reversal = Reversal(store)
    for path in paths:
        now, earlier = states.present(path), chains[path][0].before if path in chains else None
        if now and earlier and all(step.after and step.after.mode == earlier.mode for step in chains[path]):
            earlier = earlier._replace(mode=now.mode)
        if states.differ(now, earlier):
            reversal.steps[path] = Step((0, 0), path, now, earlier)
    return reversal


def _holds_what_was_left(main: str, changes: list[list[Step]], store: Store) -> bool:
    """Tell whether nobody has written a database between or after these changes, but for moving its log into it."""
    found = _Database(main, states.present(main), states.present(main + WAL))
    for steps in changes:
        chains = states.by_path(steps)
        file, log = chains.get(main, []), chains.get(main + WAL, [])
        if not file or any(len(states.stretches(chain)) > 1 for chain in (file, log)):
            return False
        left = _Database(main, file[-1].after, log[-1].after if log else None)
        earlier = _Database(main, file[0].before, log[0].before if log else None)
        if not (found.has_no_more_than(left, store) or found.has_no_more_than(earlier, store)):
            return False
        found = earlier
    return True


class _Database(NamedTuple):
    path: str
    main: PathState | None
    log: PathState | None

    def has_no_more_than(self, other: "_Database", store: Store) -> bool:
        if states.same_content(self.main, other.main):
            if self.log is None or states.same_content(self.log, other.log):
                return True
        try:
            return self._digest(store) == other._digest(store)
        except (MissingContent, OSError, sqlite3.Error) as error:
            logger.info("Two states of %s could not be compared: %r", self.path, error)
            return False

    def _digest(self, store: Store) -> str | None:
        if self.main is None or self.log is None or not self.log.size:
            return self.main.digest if self.main else None
        main, log = _chunks(self.path, self.main, store), _chunks(self.path + WAL, self.log, store)
        return sqlite_files.digest_once_closed(main, log)


def _chunks(path: str, state: PathState, store: Store) -> Iterator[bytes]:
    if store.has(state.digest):
        yield from store.chunks(state.digest)
    elif disk.digest_of(path) == state.digest:
        with safe_open.open_file(path) as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")
    else:
        raise MissingContent(state.digest)


def refuse_open_files(reversal: Reversal, chains: dict[str, list[Step]]) -> None:
    """Refuse to replace any other file that a program is writing, such as another kind of database, or a log."""
    open_files = OpenFiles()
    for path, step in reversal.steps.items():
        if path in chains and step.before and step.before.is_file:
            is_in_use = open_files.is_open if path.endswith(_OTHER_KINDS) else open_files.is_being_written
            if is_in_use(path):
                reversal.refuse(chains[path][-1], _IN_USE, remedy=_CLOSE_IT)


def _is_sqlite(path: str, chain: list[Step], store: Store) -> bool:
    if not chain:
        return sqlite_files.is_database(path)
    states = [state for step in chain for state in (step.before, step.after) if state and state.is_file]
    paged = [state.digest for state in states if state.size and state.size % 512 == 0]
    if not paged:
        return False
    return sqlite_files.is_database(path) or _any_is_sqlite(paged, store)


def _any_is_sqlite(digests: Iterable[str], store: Store) -> bool:
    for digest in digests:
        with suppress(MissingContent):
            if next(store.chunks(digest), b"").startswith(sqlite_files.HEADER):
                return True
    return False
