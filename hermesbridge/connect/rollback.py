"""Undoing `connect`."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hermesbridge.auth import clients
from hermesbridge.connect import record, restore_file
from hermesbridge.connect.apply import remove_empty, replace
from hermesbridge.connect.plan import read
from hermesbridge.connect.record import FileEdit, KeyEdit, Record
from hermesbridge.errors import BridgeError
from hermesbridge.models import Client


@dataclass(frozen=True)
class Reversal:
    path: Path
    now: bytes | None
    wanted: bytes | None
    description: str


@dataclass(frozen=True)
class Rollback:
    record: Record
    reversals: list[Reversal]
    clients: list[Client]
    problems: list[str]
    """Files that cannot be put back. They stay in the record, for another try."""

    def describe_files(self) -> list[str]:
        """A line for each file, but one for all that were installed in a folder."""
        lines = (
            f"{each.path.parent}: remove what connect put there"
            if each.wanted is None and each.now is not None and not self.record.files[str(each.path)].changes
            else f"{each.path}: {each.description}"
            for each in self.reversals
        )
        leftovers = [f"{path}: remove it" for path in self.record.leftovers if Path(path).exists()]
        return [*dict.fromkeys(lines), *leftovers]


def prepare() -> Rollback:
    recorded = restore_file.load_record()
    reversals, problems = [], []
    for name, edit in recorded.files.items():
        try:
            now = read(path := Path(name))
            wanted = restore_file.reverted(edit, now)
            reversals.append(Reversal(path, now, wanted, _describe(edit, now, wanted)))
        except (BridgeError, OSError) as error:
            problems.append(_explain(name, error))
    made = {each.target for each in recorded.registrations if each.made_client} | set(recorded.clients)
    return Rollback(
        recorded, reversals, [c for c in Client.objects.filter(revoked=False) if c.name.lower() in made], problems
    )


def carry_out(rollback: Rollback) -> list[str]:
    """Everything that can be done is done. Returns what could not."""
    left, problems = rollback.record.model_copy(deep=True), list(rollback.problems)
    for client in rollback.clients:
        clients.revoke(client)
    for each in rollback.reversals:
        try:
            if each.wanted != each.now:
                replace(each.path, each.now, each.wanted)
            del left.files[str(each.path)]
        except (BridgeError, OSError) as error:
            problems.append(_explain(str(each.path), error))
    for path in map(Path, left.leftovers):
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()
    for folder in left.folders:
        shutil.rmtree(Path(folder) / "__pycache__", ignore_errors=True)
    remove_empty(left.folders)
    if left.files or left.registrations:
        record.save(Record(files=left.files, folders=left.folders if left.files else []))
    return problems


def _explain(name: str, error: BridgeError | OSError) -> str:
    return error.message if isinstance(error, BridgeError) else f"{name}: {error.strerror}. Fix that, and try again."


def _describe(edit: FileEdit, now: bytes | None, wanted: bytes | None) -> str:
    if now is None:
        return "is gone already"
    if restore_file.is_untouched(edit, now):
        return "remove it, since connect made it" if wanted is None else "restore the saved bytes"
    if wanted == now:
        return "leave it, since it was changed later"
    undone = dict.fromkeys(_describe_change(change) for change in edit.changes)
    return f"keep the later changes, and undo only {', '.join(undone)}"


def _describe_change(change: KeyEdit) -> str:
    place = ".".join(change.keys)
    return place if change.action == "set" else f"{change.value} in {place}"
