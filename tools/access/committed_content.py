"""What the owner has committed in the files that other programs run unasked counts as content that they have had.

A commit does not show who made it. So what a command leaves in a repository's branches or index is marked as it ends,
and whatever else the branches hold before a command is the owner's.
"""

import logging
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from tools.access import autorun
from tools.access.facts import Facts
from tools.access.known_content import KnownContent
from tools.git import refs, repository
from tools.git.history import History
from tools.git.objects import ObjectFolder, UnreadableObject

logger = logging.getLogger(__name__)

MAX_BRANCHES = 200
MAX_FILES = 500
"""Of a repository with more branches, or with more such files in one, nothing is taken for the owner's."""

_UNSURE, _STASH = "unsure", "refs/stash"
_by_commands = Facts("committed")
forget = _by_commands.forget
_noted: dict[str, list[int]] = {}

CommittedFile = tuple[str, int, str]
"""Its name from the top of the repository, its mode, and the id of its content."""


class _TooMany(Exception):
    pass


def note_the_owners(project: str, known: KnownContent, has_unmarked_work: Callable[[], bool]) -> None:
    """Note such files at the top of each branch and the newest stash, unless a running command may have put them."""
    folder = repository.common_folder(repository.git_folder(project))
    if os.path.basename(folder) != ".git":
        return
    stamps = stamps_of(folder)
    if _noted.get(folder) == stamps or _by_commands.has(folder, _UNSURE):
        return
    files: set[CommittedFile] = set()
    with suppress(_TooMany, UnreadableObject, OSError):  # The owner is then asked.
        files = _in_branches(folder)
    if files and has_unmarked_work():  # A write is on record before it is made, so this comes after the reading.
        return
    _noted[folder] = stamps
    for name, mode, blob_id in files:
        if not _by_commands.has(name, blob_id):
            known.add_blob(os.path.join(project, name), blob_id, is_executable=bool(mode & stat.S_IXUSR))


def stamps_of(folder: str, *further_names: str) -> list[int]:
    """Give times that change with the branches of a git folder."""
    stamps = []
    for name in ("refs/heads", _STASH, refs.PACKED, "logs/HEAD", *further_names):
        with suppress(OSError):
            stamps.append(os.lstat(refs.path_of(folder, name)).st_ctime_ns)
    return stamps


def mark_a_commands(folder: str) -> None:
    """Mark what a `.git` holds now that a command has written in it. What was known before stays so."""
    if not os.path.isdir(folder):
        return
    try:
        files = {(name, blob_id) for name, _, blob_id in _in_branches(folder)}
    except (_TooMany, UnreadableObject, OSError) as error:
        logger.info("What is committed in %s is no longer taken for the owner's: %r", folder, error)
        _by_commands.add(folder, _UNSURE)
        return
    worktrees = (entry.path for entry in autorun.entries(os.path.join(folder, "worktrees")))
    for own_folder in (folder, *worktrees):
        staged = repository.blob_ids(own_folder).items()
        files.update((name, blob.hex()) for name, blob in staged if autorun.is_such_a_name(name.partition("/")[0]))
    for name, blob_id in files:
        _by_commands.add(name, blob_id)


def _in_branches(folder: str) -> set[CommittedFile]:
    tips = {value for name, value in refs.current(folder).items() if name.startswith((refs.BRANCHES, _STASH))}
    if len(tips) > MAX_BRANCHES:
        raise _TooMany
    return {file for tip in tips if not tip.startswith(refs.SYMBOLIC) for file in _in_commit(folder, tip)}


@lru_cache(maxsize=4 * MAX_BRANCHES)
def _in_commit(folder: str, commit: str) -> list[CommittedFile]:
    with ObjectFolder(os.path.join(folder, "objects")) as objects:
        files = list(islice(History(objects, ()).files_of(commit, autorun.is_such_a_name), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise _TooMany
    return files
