"""What some steps did to a repository's history, read from the lines that git added to its logs of refs."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice
from typing import NamedTuple

from hermesbridge.lib.text import clip, encodable
from tools.changes import diffs
from tools.changes.states import Step
from tools.changes.store import Store
from tools.git import refs, reftable
from tools.git.history import History
from tools.git.objects import ObjectFolder, UnreadableObject
from tools.git.repository import dot_git_of

logger = logging.getLogger(__name__)

MAX_FILES = 50
"""Of one commit."""

_REFTABLE = re.compile(r"/\.git/(?:worktrees/[^/]+/)?reftable/(?:tables\.list|[^/]+\.(?:ref|log))\Z")
_LOG = re.compile(r"/\.git/(?:worktrees/[^/]+/)?logs/(?:HEAD|refs/heads/(?P<branch>.+))\Z")
_COMMIT = re.compile(r"(?:commit|cherry-pick|revert|am|rebase \((?:pick|reword|squash|fixup)\))(?: \((\w+)\))?: (.*)")
_LAST_SECOND = 2**33


class RefMove(NamedTuple):
    """A commit, or another move such as a reset or a switch of branch."""

    repository: str
    branch: str
    object_id: str
    is_commit: bool
    words: str
    author: str
    at: datetime

    @property
    def commit_id(self) -> str:
        return self.object_id[:7]


def moves_in(net: Sequence[Step], opened: Store) -> list[RefMove]:
    """List them oldest first. One that is in the logs of both a branch and HEAD comes once."""
    found: dict[tuple[str, tuple[str, bytes]], RefMove] = {}
    for path, branch, line in chain(_added_to_logs(net, opened), _added_to_reftables(net, opened)):
        repository = dot_git_of(path)
        if repository and (branch or (repository, line.identity) not in found):
            found[repository, line.identity] = _move(repository, encodable(branch), line)
    return sorted(found.values(), key=lambda move: move.at)


def files_of(move: RefMove) -> list[str]:
    """Name a commit's files, up to one more than `MAX_FILES`. Of a commit that git no longer has, none are known."""
    try:
        with ObjectFolder(os.path.join(move.repository, "objects")) as objects:
            return sorted(map(encodable, islice(History(objects, ()).changed_by(move.object_id), MAX_FILES + 1)))
    except (UnreadableObject, OSError) as error:
        logger.info("The files of commit %s are not shown: %r", move.commit_id, error)
        return []


def _added_to_logs(net: Sequence[Step], opened: Store) -> Iterator[tuple[str, str, refs.LogLine]]:
    for step in net:
        log = _LOG.search(step.path.replace(os.sep, "/"))
        if not log or (step.after and step.after.is_secret):
            continue
        before, after = (refs.log_in(diffs.searched_content(state, opened)) for state in (step.before, step.after))
        for line in refs.lines_only_in(after, before):
            yield step.path, log["branch"] or "", line


def _added_to_reftables(net: Sequence[Step], opened: Store) -> Iterator[tuple[str, str, refs.LogLine]]:
    """A new table may also hold older updates, which git has merged into it. The list of tables tells them apart."""
    steps = [step for step in net if _REFTABLE.search(step.path.replace(os.sep, "/"))]
    updates: defaultdict[str, list[range]] = defaultdict(list)
    tables = []
    for step in steps:
        folder, name = os.path.split(step.path)
        if name == "tables.list":
            old, new = (
                reftable.last_update_in(diffs.searched_content(each, opened)) for each in (step.before, step.after)
            )
            updates[folder].append(range(old + 1, new + 1))
        elif step.after and not step.after.is_secret:
            tables.append((folder, step.after))
    found = []
    for folder, table in tables:
        try:
            for ref, number, line in reftable.log_lines(diffs.searched_content(table, opened)):
                is_new = any(number in each for each in updates[folder])
                if is_new and (ref == refs.HEAD or ref.startswith(refs.BRANCHES)):
                    found.append((number, folder, "" if ref == refs.HEAD else ref.removeprefix(refs.BRANCHES), line))
        except reftable.UnreadableTable:
            logger.info("The commits in a table of %s are not shown, since it cannot be read.", folder)
    for _, folder, branch, line in sorted(found):
        yield folder, branch, line


def _move(repository: str, branch: str, line: refs.LogLine) -> RefMove:
    who, _, words = line.rest.decode(errors="replace").partition("\t")
    commit = _COMMIT.fullmatch(words)
    if commit:
        words = f"{commit[2]} (amended)" if commit[1] == "amend" else commit[2]
    author, at = who.partition(" <")[0], datetime.fromtimestamp(min(line.time, _LAST_SECOND), UTC)
    return RefMove(repository, branch, line.new, bool(commit), clip(words, 300), clip(author, 100), at)
