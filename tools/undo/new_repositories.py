"""A repository, worktree or submodule that the changes made. It goes whole, or stays with its files if it was used."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

from tools.changes import states, summary
from tools.changes.git_rescue import content
from tools.changes.states import PathState, Step, present
from tools.changes.store import MissingContent, Store
from tools.fs.paths import is_inside
from tools.git import refs, reftable, repository
from tools.undo.reftable_reversal import Tables
from tools.undo.reversal import Reversal, listed

Chains = dict[str, list[Step]]

_REMOTE = "refs/remotes/"
_UPKEEP = re.compile(
    r"(objects/([0-9a-f]{2}/[0-9a-f]+|pack/(pack-|multi-pack-index).*|info/(packs|commit-graph.*))"
    r"|info/refs|gc\.log|FETCH_HEAD|packed-refs|(logs|refs|reftable)/.*(?<!\.lock))"
)
"""What a fetch or a gc rewrites. Any work of the owner's in these shows in a ref's value or its log."""


def take_back(reversal: Reversal, rest: Chains, holders: Mapping[str, str | None]) -> None:
    """Reverse or keep each new git folder, and take what that settles out of `rest`."""
    folders = {holder for holder in holders.values() if holder and _is_new(holder, rest)}
    for folder in sorted(folders, key=os.path.split):
        if not _is_new(folder, rest):  # It was settled with the one that holds it.
            continue
        own = {path: rest.pop(path) for path in list(rest) if is_inside(path, folder)}
        steps = _removal(reversal.store, folder, own)
        if steps is not None:
            reversal.steps |= steps
            continue
        tops = _working_trees(folder, rest)
        reversal.left += tops or [folder]
        for path, chain in list(rest.items()):
            is_of_older_repository = holders[path] is not None and holders[path] not in folders
            if chain[0].before is None and not is_of_older_repository and any(is_inside(path, top) for top in tops):
                del rest[path]


def pointers(chains: Chains, store: Store) -> dict[str, str]:
    """Give each `.git` file that came or went together with the git folder that it names, and that folder."""
    found = {}
    for path, chain in chains.items():
        state = chain[0].before or chain[-1].after
        if os.path.basename(path) != ".git" or (chain[0].before and chain[-1].after):
            continue
        try:
            folder = repository.named_by(content(state, store), path, "gitdir: ")
        except MissingContent:
            continue
        if folder and any(os.path.join(folder, name) in chains for name in ("gitdir", "config")):
            found[path] = folder
    return found


def _is_new(folder: str, chains: Chains) -> bool:
    def is_made(name: str) -> bool:
        chain = chains.get(os.path.join(folder, name))
        return chain is not None and chain[0].before is None

    return is_made("HEAD") and (is_made("objects") or is_made("commondir"))


def _working_trees(folder: str, chains: Chains) -> list[str]:
    dot_gits = [path for path in chains if os.path.basename(path) == ".git"]
    leading = [path for path in dot_gits if is_inside(repository.named_in(path, "gitdir: ") or "", folder)]
    return [os.path.dirname(path) for path in (folder, *leading) if os.path.basename(path) == ".git"]


def _removal(store: Store, folder: str, own: Chains) -> dict[str, Step] | None:
    """Give the steps that remove a git folder, or None if it holds someone else's work."""
    named = {repository.name_in(folder, path): chain for path, chain in own.items()}
    tables = Tables(store, folder, own)
    if not tables.chain and os.path.lexists(refs.path_of(folder, reftable.LIST)):
        return None
    try:
        if not _has_refs_as_left(store, folder, named) or (tables.chain and tables.first_disturbed((_REMOTE,))):
            return None
    except (MissingContent, reftable.UnreadableTable):
        return None
    trial = Reversal(store)
    for path in {*own, *_all_in(folder)}:
        name = repository.name_in(folder, path)
        if _UPKEEP.fullmatch(name):
            trial.write(present(path), path, None)
        elif path in own:
            trial.take_back(own[path])
        elif not summary.is_folder(present(path)):
            return None
        elif folder in own:
            trial.write(present(path), path, None)
    return None if trial.conflicts or trial.left else trial.steps


def _has_refs_as_left(store: Store, folder: str, named: Chains) -> bool:
    """Tell whether nobody else has made or moved a ref, even for a while, apart from those that follow a remote."""

    def last(name: str) -> PathState | None:
        return named[name][-1].after if name in named else None

    loose = [name for name in named if refs.is_name(name) and not name.startswith(_REMOTE)]
    for chain in (named[name] for name in (*loose, refs.PACKED) if name in named):
        if chain[0].before or not all(states.same_content(one.after, other.before) for one, other in pairwise(chain)):
            return False
    left = refs.packed_in(content(last(refs.PACKED), store))
    for name in loose:
        value = refs.value_in(content(last(name), store))
        if value:
            left[name] = value
    now = refs.current(folder)
    if any(left.get(name) != now.get(name) for name in {*left, *now} if not name.startswith(_REMOTE)):
        return False
    for log in (f"logs/{name}" for name in now if not name.startswith(_REMOTE)):
        lines = refs.log_in(refs.read(folder, log))
        for step in named.get(log, []):
            before, after = refs.log_in(content(step.before, store)), refs.log_in(content(step.after, store))
            lines = refs.lines_only_in(lines, refs.lines_only_in(after, before))
        if lines:
            return False
    return True


def _all_in(folder: str) -> Iterator[str]:
    waiting = [folder]
    while waiting:
        for path in listed(waiting.pop()):
            yield path
            waiting.append(path)
