"""What some steps did to a repository's history, read from the lines that git added to its logs of refs."""

import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from hermesbridge.lib.text import clip, encodable
from tools.changes import diffs
from tools.changes.states import Step
from tools.changes.store import Store
from tools.git import refs
from tools.git.repository import dot_git_of

_LOG = re.compile(r"/\.git/(?:worktrees/[^/]+/)?logs/(?:HEAD|refs/heads/(?P<branch>.+))\Z")
_COMMIT = re.compile(r"(?:commit|cherry-pick|revert|am|rebase \((?:pick|reword|squash|fixup)\))(?: \((\w+)\))?: (.*)")
_LAST_SECOND = 2**33


class RefMove(NamedTuple):
    """A commit, or another move such as a reset or a switch of branch."""

    repository: str
    branch: str
    commit_id: str
    is_commit: bool
    words: str
    author: str
    at: datetime


def moves_in(net: Iterable[Step], opened: Store) -> list[RefMove]:
    """List them oldest first. One that is in the logs of both a branch and HEAD comes once."""
    found: dict[tuple[str, tuple[str, bytes]], RefMove] = {}
    for step in net:
        log, repository = _LOG.search(step.path.replace(os.sep, "/")), dot_git_of(step.path)
        if not log or not repository or (step.after and step.after.is_secret):
            continue
        before, after = (refs.log_in(diffs.searched_content(state, opened)) for state in (step.before, step.after))
        for line in refs.lines_only_in(after, before):
            key = (repository, line.identity)
            if log["branch"] or key not in found:
                found[key] = _move(repository, encodable(log["branch"] or ""), line)
    return sorted(found.values(), key=lambda move: move.at)


def _move(repository: str, branch: str, line: refs.LogLine) -> RefMove:
    who, _, words = line.rest.decode(errors="replace").partition("\t")
    commit = _COMMIT.fullmatch(words)
    if commit:
        words = f"{commit[2]} (amended)" if commit[1] == "amend" else commit[2]
    author, at = who.partition(" <")[0], datetime.fromtimestamp(min(line.time, _LAST_SECOND), UTC)
    return RefMove(repository, branch, line.new[:7], bool(commit), clip(words, 300), clip(author, 100), at)
