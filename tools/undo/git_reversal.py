"""What an undo must write in git's own folders, so that every repository stays sound. Git itself is never run.

- A repository that the changes made goes whole, or stays whole if it has been used since (`new_repositories`).
- One that they destroyed comes back file by file.
- In any other, refs, their logs and the index go back entry by entry (`ref_reversal`), and no object is removed.
  Refs in the reftable format go back all together (`reftable_reversal`).
"""

import os
import re
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

from tools.changes import states, summary
from tools.changes.states import Step, present
from tools.changes.store import MissingContent, Store
from tools.fs.paths import is_inside
from tools.git import refs, repository
from tools.git.objects import ObjectFolder
from tools.undo import new_repositories, object_sources
from tools.undo.ref_reversal import RefReversal
from tools.undo.reversal import Reversal

Chains = dict[str, list[Step]]

_MAKE_A_REPOSITORY = ("HEAD", "objects", "refs")
_DERIVED = re.compile(r"objects/(info/(packs|commit-graph.*)|pack/multi-pack-index.*)|info/refs|gc\.(log|pid)")
"""Git makes these anew, and an old one could name objects that are gone."""
_SHARED_INDEX = re.compile(r"(worktrees/[^/]+/)?sharedindex\.[0-9a-f]+")
_SCRATCH = re.compile(r"(worktrees/[^/]+/)?(ORIG_HEAD|FETCH_HEAD|AUTO_MERGE|\w+_EDITMSG|logs/.*|rr-cache/.*)")


def take_back(reversal: Reversal, chains: Chains, changes: Sequence[Sequence[Step]]) -> Chains:
    """Reverse what lies in git's folders, and give the other chains. `changes` has the same steps, change by change."""
    folders = repository.GitFolders(lambda path: path in chains or os.path.lexists(path))
    holders = {
        path: folders.holder_of(os.path.join(path, "HEAD")) if _is_folder(chain) else folders.holder_of(path)
        for path, chain in chains.items()
    }
    rest = dict(chains)
    new_repositories.take_back(reversal, rest, holders)
    by_folder: dict[str, Chains] = {}
    for path in list(rest):
        holder, dot_git = holders[path], repository.dot_git_of(path)
        if holder:
            by_folder.setdefault(repository.main_folder(holder), {})[path] = rest.pop(path)
        elif dot_git and dot_git not in chains and not os.path.lexists(dot_git):
            del rest[path]  # The repository has been deleted since.
    for folder, own in by_folder.items():
        _take_back_within(reversal, folder, own, changes)
    return rest


def _is_folder(chain: list[Step]) -> bool:
    return summary.is_folder(chain[0].before) or summary.is_folder(chain[-1].after)


def _take_back_within(reversal: Reversal, folder: str, chains: Chains, changes: Sequence[Sequence[Step]]) -> None:
    is_alive = repository.is_git_folder(folder)
    for name in _MAKE_A_REPOSITORY:
        chain = chains.get(os.path.join(folder, name))
        if chain and None in (chain[0].before, chain[-1].after):
            is_alive = False
    objects_folder = os.path.join(folder, "objects")
    with ObjectFolder(objects_folder) as objects:
        for path in [path for path in chains if repository.is_object(path)]:
            _restore_object(reversal, chains.pop(path), objects if is_alive else None)
    if not is_alive:
        _take_back_files(reversal, folder, chains)
        return
    planned = {
        path: partial(_spooled, reversal.store, step.after.digest)
        for path, step in reversal.steps.items()
        if step.after and is_inside(path, objects_folder)
    }
    with ObjectFolder(objects_folder, planned) as objects:
        ref_reversal = RefReversal(reversal, folder, objects)
        chains = ref_reversal.take_back(chains, changes)
        shallow = chains.pop(os.path.join(folder, refs.SHALLOW), None)
        if shallow:
            object_sources.take_back_shallow(reversal, shallow, objects, ref_reversal.tips)
        chains = {path: chain for path, chain in chains.items() if not _stays(repository.name_in(folder, path), chain)}
        _take_back_files(reversal, folder, chains)
        for path in sorted(chains.keys() & reversal.steps.keys()):
            reason = object_sources.flaw(reversal, repository.name_in(folder, path), reversal.steps[path], objects)
            if reason:
                reversal.refuse(chains[path][-1], reason)
        ref_reversal.refuse_held_refs()
    _plan_locks(reversal, folder)


def _stays(name: str, chain: list[Step]) -> bool:
    if _SHARED_INDEX.fullmatch(name):  # A later index may rest on it, and git expires it.
        return chain[0].before is None
    return _DERIVED.fullmatch(name) is not None or name in ("refs/heads", "refs/tags")


def _take_back_files(reversal: Reversal, folder: str, chains: Chains) -> None:
    for path, chain in chains.items():
        chain = [step for step in chain if step.before != step.after]
        if chain and path not in reversal.steps:
            reversal.take_back(chain, or_leave=_SCRATCH.fullmatch(repository.name_in(folder, path)) is not None)


def _restore_object(reversal: Reversal, chain: list[Step], living: ObjectFolder | None) -> None:
    """Bring back an object that was deleted or overwritten at any point, since a ref that stays may need it."""
    path, first = chain[0].path, chain[0].before
    earlier = first or next((step.before for step in chain if step.before), None)
    if earlier is None or (first is None and not reversal.store.has(earlier.digest)):
        return
    now = present(path)
    if now is None and living and living.holds_all_of(path):
        return
    if now is None or (states.same_content(now, chain[-1].after) and not states.same(now, earlier)):
        reversal.steps[path] = Step((0, 0), path, now, earlier)


def _spooled(store: Store, digest: str) -> BinaryIO:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        file.writelines(store.chunks(digest))
    except (MissingContent, OSError) as error:
        file.close()
        raise OSError(f"{digest} cannot be read from the store") from error
    file.seek(0)
    return file


def _plan_locks(reversal: Reversal, folder: str) -> None:
    """Name the locks that git itself would take, where their folders are there and stay."""
    written = [path for path in reversal.steps if is_inside(path, folder)]
    if not written:
        return
    names = {repository.name_in(folder, path).removeprefix("logs/") for path in written}
    lockable = re.compile(r"refs/.*|(worktrees/[^/]+/)?(HEAD|index|reftable/tables\.list)|config|shallow")
    paths = {os.path.join(folder, *name.split("/")) for name in names if lockable.fullmatch(name)}
    for path in sorted(paths | {path for path in reversal.relied_on if is_inside(path, folder)}):
        above = os.path.dirname(path)
        if above not in reversal.steps and summary.is_folder(present(above)):
            reversal.git_locks.append(f"{path}.lock")
