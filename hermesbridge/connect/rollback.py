"""Undoing `connect`. Only with `--include-gateway-service` does it remove the service that starts Hermes's gateway."""

import hashlib
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hermesbridge import hermes
from hermesbridge.auth import clients
from hermesbridge.connect import original_file, record
from hermesbridge.connect.apply import remove_empty, replace
from hermesbridge.connect.plan import read
from hermesbridge.connect.record import FileEdit, KeyEdit, Record
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from hermesbridge.models import Client


@dataclass(frozen=True)
class FileRollback:
    path: Path
    now: bytes | None
    wanted: bytes | None
    description: str


@dataclass(frozen=True)
class Rollback:
    record: Record
    """The part of the record that is to be undone."""
    rest: Record
    files: list[FileRollback]
    clients: list[Client]
    problems: list[str]
    """Files that cannot be put back. They stay in the record, for another try."""

    def describe_files(self) -> list[str]:
        """Give a line for each file, but one for all that were installed in a folder."""
        lines = []
        for each in self.files:
            is_removed = each.wanted is None and each.now is not None
            if is_removed and not self.record.files[str(each.path)].changes:
                lines.append(f"{each.path.parent}: remove what connect put there")
            else:
                lines.append(f"{each.path}: {each.description}")
        leftovers = [f"{path}: remove it" for path in self.record.leftovers if Path(path).exists()]
        return [*dict.fromkeys(lines), *leftovers]


def prepare(target: str | None = None) -> Rollback:
    """Work out how to undo one target's connection, or all of them."""
    recorded, rest = _split(original_file.load_record(), target)
    files, problems = [], []
    for name, edit in recorded.files.items():
        try:
            path = Path(name)
            now = read(path)
            wanted = original_file.reverted(edit, now)
            files.append(FileRollback(path, now, wanted, _describe(edit, now, wanted)))
        except (BridgeError, OSError) as error:
            problems.append(_explain(name, error))
    made = {each.target for each in recorded.registrations if each.made_client} | set(recorded.clients)
    admitted = [client for client in Client.objects.filter(revoked=False) if client.name.lower() in made]
    return Rollback(recorded, rest, files, admitted, problems)


def _split(whole: Record, target: str | None) -> tuple[Record, Record]:
    """Part the record into what belongs to a target and the rest. Only Hermes has more than the file with its entry."""
    if target is None:
        return whole, Record()
    owners = {os.path.realpath(each.file): each.target for each in whole.registrations}
    its, rest = Record(), Record()
    for each in whole.registrations:
        part = its if each.target == target else rest
        part.registrations.append(each)
    for path, edit in whole.files.items():
        owner = owners.get(os.path.realpath(edit.named), "hermes")
        part = its if owner == target else rest
        part.files[path] = edit
    for folder in whole.folders:
        is_still_needed = any(Path(path).is_relative_to(folder) for path in rest.files)
        part = rest if is_still_needed else its
        part.folders.append(folder)
    of_hermes = its if target == "hermes" else rest
    of_hermes.clients, of_hermes.leftovers = whole.clients, whole.leftovers
    return its, rest


def carry_out(rollback: Rollback) -> list[str]:
    """Do everything that can be done, and say what could not."""
    undone, problems = rollback.record, list(rollback.problems)
    stuck = dict(undone.files)
    for client in rollback.clients:
        clients.revoke(client)
    for each in rollback.files:
        try:
            if each.wanted != each.now:
                replace(each.path, each.now, each.wanted)
            del stuck[str(each.path)]
        except (BridgeError, OSError) as error:
            problems.append(_explain(str(each.path), error))
    for path in map(Path, undone.leftovers):
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()
    for folder in undone.folders:
        shutil.rmtree(Path(folder) / "__pycache__", ignore_errors=True)
    remove_empty(undone.folders)
    if undone.files or undone.registrations:
        left = rollback.rest.model_copy(deep=True)
        left.files |= stuck
        if stuck:
            left.folders += undone.folders
        left.registrations += [each for each in undone.registrations if each.file in {e.named for e in stuck.values()}]
        record.save(left)
    return problems


def _explain(name: str, error: BridgeError | OSError) -> str:
    return error.message if isinstance(error, BridgeError) else f"{name}: {error.strerror}. Fix that, and try again."


def _describe(edit: FileEdit, now: bytes | None, wanted: bytes | None) -> str:
    if now is None:
        return "is gone already"
    if original_file.is_untouched(edit, now):
        return "remove it, since connect made it" if wanted is None else "restore the saved bytes"
    if wanted == now:
        return "leave it, since it was changed later"
    undone = dict.fromkeys(_describe_change(change) for change in edit.changes)
    return f"keep the later changes, and undo only {', '.join(undone)}"


def _describe_change(change: KeyEdit) -> str:
    place = ".".join(change.keys)
    return place if change.action == "set" else f"{change.value} in {place}"


def _service_files() -> list[Path]:
    """Say where Hermes may define its gateway's service. That differs by version, and on Windows it is no file."""
    home = hermes.home().resolve()
    suffixes = ["" if hermes.home() == hermes.root_home() else f"-{hermes.home().name}"]
    if home != hermes.default_home().resolve():
        suffixes.insert(0, f"-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}")
    if sys.platform == "win32":
        return []
    if sys.platform == "darwin":
        return [Path.home() / "Library" / "LaunchAgents" / f"ai.hermes.gateway{suffix}.plist" for suffix in suffixes]
    folders = filter(None, (os.environ.get("XDG_CONFIG_HOME"), str(Path.home() / ".config")))
    return [Path(folder, "systemd", "user", f"hermes-gateway{s}.service") for folder in folders for s in suffixes]


def service_file() -> Path | None:
    """Find the file that defines the service of this home's gateway."""
    for file in filter(Path.exists, _service_files()):
        text = file.read_bytes()
        if b"HERMES_HOME" not in text or any(os.fsencode(h) in text for h in (hermes.home(), hermes.home().resolve())):
            return file
    return None


def remove_service() -> str:
    """Have Hermes remove its gateway's service. The file shows whether it did, since Hermes exits 0 either way."""
    file = service_file()
    done = hermes.run("gateway", "uninstall", timeout=180)
    said = clip(" ".join((done.stdout + done.stderr).split()), 300) or "nothing"
    has_failed = file.exists() if file else done.returncode != 0
    if has_failed:
        raise BridgeError(
            "service_not_removed",
            f"The gateway's service is still installed. Hermes said: {said} Run `hermes gateway uninstall` yourself.",
        )
    return "Removed the gateway's service." if file else f"Asked Hermes to remove its service. It said: {said}"
