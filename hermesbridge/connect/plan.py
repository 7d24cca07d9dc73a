"""What `connect` is going to do. An app adds to it through `hooks.connect_steps`:

    def _prepare(plan: Plan) -> None:
        if plan.flags["kanban"]:
            plan.add(hermes.home() / "config.yaml", ("toolsets",), "kanban")

    STEPS = [ConnectStep("hermes", _prepare, flags={"--kanban": "give the lead profile its kanban tools"})]

A step writes nothing itself. What it puts in the plan is shown by `--print`, backed up, and undone by `rollback`.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermesbridge import importer
from hermesbridge.connect.record import KeyEdit
from hermesbridge.connect.targets import Target
from hermesbridge.errors import BridgeError
from hermesbridge.formats import config_file
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib import nested, program
from hermesbridge.lib.nested import MISSING, Keys
from hermesbridge.models import Client, Group

MAX_FILE_BYTES = 64 * 1024 * 1024


@dataclass
class FileDraft:
    """A draft holds a file as it is and as it will be. None stands for no file."""

    named: Path
    original: bytes | None
    data: bytes | None
    changes: list[KeyEdit] = field(default_factory=list)


class Plan:
    """A plan collects the edits that connecting one target needs. Asking for what is already so does nothing.

    A file is YAML, JSON or TOML by its suffix, and otherwise `.env`.
    """

    def __init__(self, target: Target, flags: Mapping[str, Any]) -> None:
        self.target = target
        self.flags = flags
        """The command's options: `--kanban` is `flags["kanban"]`."""
        self.groups: list[Group] = []
        self.replaced: Client | None = None
        """Another client, as which the target has called the bridge so far."""
        self.filters: dict[str, Any] = {}
        """The target's own limits on the server's tools, which go into the new entry."""
        self.token = ""
        """The token that the target's client must have, where its entry holds one."""
        self.drafts: dict[Path, FileDraft] = {}
        self.lines: list[str] = []
        self.notes: list[str] = []
        self.actions: list[Callable[[], object]] = []
        self.clients: list[str] = []
        """Clients that a step makes `afterwards`, for `rollback` to revoke."""
        self.leftovers: list[Path] = []
        """Files and folders that the bridge's own parts will write later, for `rollback` to remove."""

    def get(self, file: Path, keys: Keys) -> Any:
        """Give an entry as it will be after the steps so far, or None."""
        return nested.dig(self._tree(file), *keys)

    def set(self, file: Path, keys: Keys, value: Any, *, secret: bool = False) -> None:
        """Set an entry, making the mappings above it. A secret is never printed."""
        before = nested.get(self._tree(file), keys)
        if before != value:
            kept = None if before is MISSING else before
            self._put(file, value, action="set", keys=keys, value=value, before=kept)
            shown = "(not shown)" if secret else json.dumps(value, ensure_ascii=False, default=str)
            self.lines.append(f"{file}: set {'.'.join(keys)} to {shown}")

    def add(self, file: Path, keys: Keys, item: str) -> None:
        """Append to a list, making it if need be."""
        if item not in (items := self._list(file, keys)):
            self._put(file, [*items, item], action="add", keys=keys, value=item)
            self.lines.append(f"{file}: add {item} to {'.'.join(keys)}")

    def remove(self, file: Path, keys: Keys, item: str) -> None:
        """Take an item out of a list."""
        if item in (items := self._list(file, keys)):
            rest = [each for each in items if each != item]
            self._put(file, rest, action="remove", keys=keys, value=item, position=items.index(item))
            self.lines.append(f"{file}: remove {item} from {'.'.join(keys)}")

    def install(self, folder: Path, files: Mapping[str, bytes]) -> None:
        """Put whole files in a folder, by their paths inside it."""
        stale = {name: data for name, data in files.items() if self._draft(folder / name).data != data}
        for name, data in stale.items():
            self._draft(folder / name).data = data
        if stale:
            self.lines.append(f"{folder}: install {', '.join(stale)}")

    def uninstall(self, folder: Path, names: Iterable[str]) -> None:
        """Remove files that an earlier `connect` installed in a folder. `rollback` does not bring them back."""
        present = [name for name in names if self._draft(folder / name).data is not None]
        for name in present:
            self._draft(folder / name).data = None
        if present:
            self.lines.append(f"{folder}: remove {', '.join(present)}")

    def note(self, text: str) -> None:
        """Tell the owner something."""
        self.notes.append(text)

    def suggest_import(self, file: Path, what: str) -> None:
        """Suggest it once only: a second import would overwrite what the owner has set since."""
        if file.is_file() and str(file) not in importer.imported():
            self.note(f"`{program.NAME} import_config {program.quote(file)}` takes over {what}.")

    def afterwards(self, action: Callable[[], object]) -> None:
        """Run this once the files are written. `--print` skips it, and `rollback` does not undo it."""
        self.actions.append(action)

    def _draft(self, file: Path) -> FileDraft:
        real = Path(os.path.realpath(file))
        if real not in self.drafts:
            self.drafts[real] = FileDraft(file, data := read(real), data)
        return self.drafts[real]

    def _tree(self, file: Path) -> dict[str, Any]:
        with parsing(file):
            return config_file.load(file.name, self._draft(file).data or b"")

    def _list(self, file: Path, keys: Keys) -> list[Any]:
        items = self.get(file, keys)
        with parsing(file):
            if not isinstance(items, list | None):
                raise FormatError(f"{'.'.join(keys)} is not a list")
        return items or []

    def _put(self, file: Path, new: Any, *, keys: Keys, **change: Any) -> None:
        draft, tree = self._draft(file), self._tree(file)
        present = sum(nested.get(tree, keys[: depth + 1]) is not MISSING for depth in range(len(keys)))
        with parsing(file):
            draft.data = config_file.put(file.name, draft.data or b"", keys, new)
        draft.changes.append(KeyEdit(keys=list(keys), present=present, **change))


@dataclass(frozen=True)
class ConnectStep:
    target: str
    prepare: Callable[[Plan], None]
    flags: Mapping[str, str] = field(default_factory=dict)
    """Switches that it adds to `connect`, each with its help. They are refused for other targets."""


def read(file: Path) -> bytes | None:
    if not file.exists():
        return None
    if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
        raise BridgeError("unreadable_config", f"{file} is not an ordinary file of at most 64 MiB.", "Move it aside.")
    return file.read_bytes()


@contextmanager
def parsing(file: Path) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise BridgeError(
            "unreadable_config", f"{file} was left as it is: {error}.", "Fix it, then run the command again."
        ) from None
