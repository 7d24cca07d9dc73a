"""Importing one file. An app adds each kind of file to `hooks.importers`:

    def _apply(job: Job) -> None:
        job.expect(job.root, "port", "peers")
        job.set("some_port", job.root["port"])
        for peer in job.root["peers"].items():
            with job.at(peer):
                add_peer(peer.text())
            job.say(f"peer {peer.text()}")

    IMPORTER = Importer("peers.yaml", lambda root: root.has("peers"), _apply)

It runs in one transaction, which an error or `--dry-run` rolls back. So write files through `transaction.on_commit`,
and read rows with the ORM, since `config_cache.cached` values show only what is committed.
"""

import difflib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from django.db import transaction

from hermesbridge import config, hooks
from hermesbridge.errors import BridgeError
from hermesbridge.formats import nodes
from hermesbridge.formats.nodes import Node, fold
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib.files import absolute
from hermesbridge.lib.text import clip
from hermesbridge.storage import data_folder

MAX_FILE_BYTES = 1024 * 1024


@dataclass
class Job:
    file: Path
    root: Node
    dry_run: bool
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def say(self, text: str) -> None:
        """Report one thing that is imported."""
        self.lines.append(text)

    def warn(self, text: str, node: Node | None = None) -> None:
        self.warnings.append(text if node is None else f"line {node.line}: {text}")

    def expect(self, mapping: Node, *keys: str) -> None:
        """Name each other key of this mapping in a warning, and refuse a key that is given twice."""
        known = [fold(key) for key in keys]
        for entry in mapping.entries():
            if fold(entry.key) not in known:
                close = difflib.get_close_matches(fold(entry.key), known, n=1)
                hint = f" Did you mean {close[0]}?" if close else ""
                self.warn(f"unknown key {clip(entry.key, 80)!r} was not imported.{hint}", entry)

    def set(self, setting: str, node: Node) -> None:
        """Change a setting to a node's value, unless it has none."""
        if node:
            with self.at(node):
                config.change({setting: node.text()})
            self.say(f"{setting} = {config.as_typed(config.show()[setting])}")

    @contextmanager
    def at(self, node: Node, **keys: str) -> Iterator[None]:
        """Give a BridgeError raised inside this node's line, naming the file's key in place of a model's field.

        For a mapping, `keys` says which key fills each field that has another name.
        """
        try:
            yield
        except BridgeError as error:
            if not (named := re.fullmatch(r"([a-z_]+): (.*)", error.message, re.DOTALL)):
                raise FormatError(error.message, node.line) from None
            at_fault = node[keys.get(named[1], named[1])] if isinstance(node.value, tuple) else node
            raise at_fault.error(named[2]) from None


@dataclass(frozen=True)
class Importer:
    kind: str
    """What the file is usually called."""
    recognises: Callable[[Node], bool]
    apply: Callable[[Job], None]
    watched: Callable[[Node], Node] = lambda root: root
    """The part whose later change `doctor` reports, if the rest of the file is another program's business."""
    normalise: Callable[[str], str] = lambda text: text
    """Turns the old tool's own style into YAML, line for line."""
    unheeded: Callable[[Node], Iterable[str]] = lambda root: ()
    """Names each limit in the file that the bridge does not apply now, with the command that would."""


def run(file: Path, *, dry_run: bool) -> tuple[Importer, Job]:
    file = absolute(file)
    try:
        importer, root = _read(file)
        job = Job(file, root, dry_run)
        with transaction.atomic():
            importer.apply(job)
            transaction.set_rollback(dry_run)
    except FormatError as error:
        raise BridgeError("invalid_import", f"{file}: {str(error).rstrip('.')}. Nothing was imported.") from None
    if not dry_run:
        with data_folder.lock("import"):
            data_folder.write_table("imported.json", imported() | {str(file): _fingerprint(importer.watched(root))})
    return importer, job


def imported() -> dict[str, str]:
    """Give the fingerprint that each imported file had."""
    return data_folder.read_table("imported.json")


def drift(file: Path) -> list[str]:
    """Say that an imported file has changed, and which of its limits do not hold. A comment is no change."""
    changed = f"{file} has changed since it was imported, and the bridge does not follow it."
    if not os.path.exists(file):
        return []
    try:
        importer, root = _read(file)
        is_same = _fingerprint(importer.watched(root)) == imported().get(str(file))
        return [] if is_same else [changed, *importer.unheeded(root)]
    except (FormatError, OSError):
        return [changed]


def _fingerprint(node: Node) -> str:
    inside = [_fingerprint(each) for each in node.value] if isinstance(node.value, list | tuple) else node.value
    return hashlib.sha256(json.dumps([fold(node.key), inside]).encode()).hexdigest()


def _read(file: Path) -> tuple[Importer, Node]:
    if not file.is_file():
        raise FormatError("there is no such file. Check the path")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise FormatError("it is over 1 MiB, so it is not a configuration file")
    text = nodes.decode(file.read_bytes())
    failures, parse = [], cache(nodes.parse)
    for importer in hooks.importers:
        try:
            if importer.recognises(root := parse(importer.normalise(text))):
                return importer, root
        except FormatError as error:
            failures.append(error)
    if failures:
        # The reading that got furthest is the one in the file's own style.
        raise max(failures, key=lambda error: error.line or 0)
    raise FormatError(f"it has no key of these kinds of file: {', '.join(each.kind for each in hooks.importers)}")
