"""The rescue of git's objects: keeping, with a change, those that it left to the next `git gc`.

A dropped stash or a deleted branch takes no object away at once. But git prunes them later, and then no undo could
bring the ref back. So each counts as a loose file that the change deleted, which undo writes only if git has lost it.
"""

import io
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from tools.changes import states
from tools.changes.states import PathState, Step
from tools.changes.store import MissingContent, Store
from tools.git import refs, reftable, repository
from tools.git.history import History
from tools.git.objects import ObjectFolder, UnreadableObject

logger = logging.getLogger(__name__)

MAX_OBJECTS = 20_000
MAX_BYTES = 256 * 1024 * 1024


def steps_for(steps: Sequence[Step], store: Store) -> list[Step]:
    """Give the further steps of a change that has just ended, and put their contents in the store."""
    folders = repository.GitFolders()
    by_folder: dict[str, dict[str, Step]] = {}
    for step in states.net(step for step in steps if _may_name_objects(step.path)):
        folder = folders.holder_of(step.path)
        if folder:
            folder = repository.main_folder(folder)
            by_folder.setdefault(folder, {})[repository.name_in(folder, step.path)] = step
    named, further = {step.path for step in steps}, []
    for folder, by_name in by_folder.items():
        hidden = _hidden_values(folder, by_name)
        dropped = list(hidden.values())
        for name in by_name:
            if f"/{name}".endswith(f"/{reftable.LIST}"):
                kept, ids = _earlier_tables(folder, name.removesuffix(reftable.LIST), by_name, store)
                further += kept
                dropped += ids
        further += _rescued(folder, by_name, dropped, store)
        if hidden:
            data = os.fsencode("".join(f"{object_id} {name}\n" for name, object_id in hidden.items()))
            state = PathState(store.put(io.BytesIO(data))[0], 0o644, len(data))
            # This step changes nothing. It tells undo of those values, which a later `git gc` overwrites.
            further.append(
                Step(min(step.order for step in by_name.values()), refs.path_of(folder, refs.PACKED), state, state)
            )
    return [step for step in further if step.path not in named]


def without_repacked(steps: list[Step], store: Store) -> list[Step]:
    deleted = {step.path: step.before for step in steps if not step.after}

    def read(path: str) -> bytes:
        try:
            return content(deleted[path], store)
        except MissingContent:
            return b""

    moved = only_moved(deleted, read)
    return [step for step in steps if step.path not in moved or step.after]


def only_moved(deleted: Iterable[str], read: Callable[[str], bytes]) -> set[str]:
    """Pick the deleted files whose objects a repack only moved, and need no keeping. `read` gives a deleted `.idx`."""
    by_folder: dict[str, list[str]] = {}
    for path in filter(repository.is_object, deleted):
        by_folder.setdefault(os.path.dirname(os.path.dirname(path)), []).append(path)
    moved = set()
    for folder, paths in by_folder.items():
        with ObjectFolder(folder) as objects:
            packs = [path for path in paths if path.endswith(".idx") and objects.holds_all_of(path, read(path))]
            stems = tuple(path.removesuffix("idx") for path in packs)
            moved |= {path for path in paths if path.startswith(stems) or objects.holds_all_of(path)}
    return moved


def content(state: PathState | None, store: Store) -> bytes:
    """Give what one of git's own files held."""
    if state is None or not state.is_file:
        return b""
    if state.size > refs.MAX_BYTES:
        raise MissingContent(state.digest)
    return b"".join(store.chunks(state.digest))


def _may_name_objects(path: str) -> bool:
    is_in_their_folder = any(f"{os.sep}{name}{os.sep}" in path for name in ("refs", reftable.FOLDER))
    return is_in_their_folder or path.endswith((refs.HEAD, refs.PACKED))


def _earlier_tables(folder: str, start: str, by_name: dict[str, Step], store: Store) -> tuple[list[Step], list[str]]:
    """Keep the reftables that a change left alone, which a `git gc` merges. Give also the ids that it dropped."""
    listing, kept = by_name[start + reftable.LIST], list[Step]()

    def read(name: str) -> bytes:
        if start + name in by_name:
            return content(by_name[start + name].before, store)
        data = refs.read(folder, start + name)
        if data:
            state = PathState(store.put(io.BytesIO(data))[0], 0o644, len(data))
            kept.append(Step(listing.order, refs.path_of(folder, start + name), state, state))
        return data

    try:
        before = reftable.stack_of(content(listing.before, store), read)
        now = reftable.current(os.path.dirname(os.path.dirname(listing.path)))
    except (MissingContent, reftable.UnreadableTable) as error:
        logger.info("The earlier refs of %s are not kept past a git gc, since %s cannot be read.", folder, error)
        return [], []
    moved = [value for name, value in before.tips.items() if now.tips.get(name) != value]
    return kept, [*moved, *sorted(before.ids - now.ids)]


def _tips(folder: str) -> list[str]:
    try:
        return [*refs.current(folder).values(), *reftable.current(folder).tips.values()]
    except reftable.UnreadableTable:
        return []


def _rescued(folder: str, by_name: dict[str, Step], dropped: list[str], store: Store) -> list[Step]:
    for name, step in by_name.items():
        with suppress(MissingContent):
            dropped += _dropped_ids(name, content(step.before, store), content(step.after, store))
    if not dropped:
        return []
    order, rescued, size = max(step.order for step in by_name.values()), list[Step](), 0
    with ObjectFolder(os.path.join(folder, "objects")) as objects:
        for object_id, data in _loose_files(objects, History(objects, _tips(folder)), dropped):
            size += len(data)
            if size > MAX_BYTES or len(rescued) >= MAX_OBJECTS:
                logger.warning("Only a part of the history that was dropped in %s is kept past a git gc.", folder)
                break
            digest, _ = store.put(io.BytesIO(data), compress=False)
            rescued.append(Step(order, objects.loose_path(object_id), PathState(digest, 0o444, len(data)), None))
    return rescued


def _dropped_ids(name: str, before: bytes, after: bytes) -> list[str]:
    if name == refs.PACKED:
        kept = refs.packed_in(after)
        return [object_id for ref, object_id in refs.packed_in(before).items() if kept.get(ref) != object_id]
    if name == f"logs/{refs.STASH}":
        return [line.new for line in refs.lines_only_in(refs.log_in(before), refs.log_in(after))]
    if before and (refs.is_name(name) or name.endswith(f"/{refs.HEAD}")):
        return [refs.value_in(before)]
    return []


def _loose_files(objects: ObjectFolder, history: History, tips: list[str]) -> Iterator[tuple[str, bytes]]:
    for tip in filter(objects.is_id, dict.fromkeys(tips)):
        try:
            for object_id in sorted(history.needed_by(tip)):
                yield object_id, objects.read(object_id).as_loose_file()
        except UnreadableObject as error:
            logger.info("Object %s in %s is gone already, or too large to keep.", error, objects.folder)


def _hidden_values(folder: str, by_name: dict[str, Step]) -> dict[str, str]:
    """Give the packed values of the refs that had no file before a change, or have none after it."""
    names = [name for name, step in by_name.items() if refs.is_name(name) and not (step.before and step.after)]
    if not names or refs.PACKED in by_name:
        return {}
    packed = refs.packed_in(refs.read(folder, refs.PACKED))
    return {name: packed[name] for name in names if name in packed}
