"""Bring the changes that version 0.1 recorded into the store, as steps like any other.

Version 0.1 kept one file for each change, with the old contents one after another. It kept no new content, and showed a
change by the hunks that it had placed. So each new content is made from those, or read from where the change put it.
This only adds to the store. The next migration removes the old files, once the rows that name the store are safe.
"""

import hashlib
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from django.db import migrations

from tools.fs import safe_open

CHUNK_BYTES = 1024 * 1024
MAX_FILE_BYTES = 10 * 1024 * 1024
TABLES = """
PRAGMA auto_vacuum=FULL;
PRAGMA synchronous=FULL;
CREATE TABLE IF NOT EXISTS chunks (digest TEXT, number INTEGER, data BLOB, PRIMARY KEY (digest, number));
CREATE TABLE IF NOT EXISTS holds (token TEXT, digest TEXT, PRIMARY KEY (token, digest)) WITHOUT ROWID;
"""
HUNK_HEADER = re.compile(r"@@ -(\d+),(\d+) \+\d+,(\d+) @@")

Hunks = list[tuple[int, list[str]]]
"""Each hunk's rows, with the index of its first old line."""


def move_into_the_store(apps: Any, editor: Any) -> None:
    # The folder is found from the database, since a command that only looks migrates a copy of that elsewhere.
    undo = Path(editor.connection.settings_dict["NAME"]).parent / "undo"
    changes = apps.get_model("tools", "Change").objects
    for pk in list(changes.filter(steps__0__has_key="path").values_list("pk", flat=True)):
        change = changes.get(pk=pk)
        contents = {}
        if change.kept_bytes is not None and undo.is_dir():
            contents = contents_of(change, undo / change.token)
            keep(undo / "store.sqlite3", change.token, contents)
        change.steps = steps_of(change, contents)
        if change.undo_token:
            # Its undo left no record. As its own undo, it is passed over when all since some change is taken back.
            change.undid = [change.pk]
        change.save(update_fields=["steps", "undid"])


def steps_of(change: Any, contents: dict[str, bytes]) -> list[Any]:
    steps: list[Any] = [[[0, 0], folder, None, ["folder", None, 0]] for folder in change.folders]
    for record in change.steps:
        before = after = mode = None
        if record["before"]:
            before = [record["before"], record["mode"], record["size"]]
            if not record["mode_changed"]:  # A new mode was not recorded.
                mode = record["mode"]
        if record["after"]:
            after = [record["after"], mode, len(contents.get(record["after"], b""))]
        steps.append([[0, 0], record["path"], before, after])
    return steps


def contents_of(change: Any, kept_file: Path) -> dict[str, bytes]:
    """Give each content that a change names and that can still be had, by its digest."""
    kept = kept_file.read_bytes() if kept_file.exists() else b""
    old, offset = {}, 0
    for record in change.steps:
        if record["before"]:
            old[record["path"]] = kept[offset : offset + record["size"]]
            offset += record["size"]

    candidates = list(old.values())
    patched = dict(old)
    for source, target, hunks in files_in(change.diff):
        data = apply(hunks, patched.get(source, b""))
        patched[target] = data
        candidates += [data, data.removesuffix(b"\n").removesuffix(b"\r")]
    candidates += [safe_open.read_start(record["path"], MAX_FILE_BYTES) for record in change.steps]

    named = {record[side] for record in change.steps for side in ("before", "after")}
    by_digest = {hashlib.sha256(data).hexdigest(): data for data in candidates}
    return {digest: data for digest, data in by_digest.items() if digest in named}


def files_in(diff: str) -> Iterator[tuple[str, str, Hunks]]:
    """Give each file of a stored diff with its old path, its new one and its hunks."""
    rows = iter(diff.split("\n"))
    source = target = ""
    hunks: Hunks = []
    for row in rows:
        header = HUNK_HEADER.fullmatch(row)
        if header:
            line, old_left, new_left = map(int, header.groups())
            hunks.append((line - 1 if old_left else line, []))
            while old_left > 0 or new_left > 0:
                body = next(rows, " ")
                hunks[-1][1].append(body)
                if not body.startswith("+"):
                    old_left -= 1
                if not body.startswith("-"):
                    new_left -= 1
        elif row.startswith("--- "):
            if target:
                yield source, target, hunks
            source, target, hunks = row[4:], next(rows, "")[4:], []
    if target:
        yield source, target, hunks


def apply(hunks: Hunks, data: bytes) -> bytes:
    """Give what these hunks probably made of a file, with a final newline. Its digest tells whether that is so."""
    ending = b"\r\n" if b"\r\n" in data else b"\n"
    old = [line + b"\n" for line in data.removesuffix(b"\n").split(b"\n")] if data else []
    new, done = [], 0
    for index, rows in hunks:
        for row in rows:
            if row.startswith(" "):
                index += 1
                continue
            new += old[done:index]
            if row.startswith("+"):
                new.append(row[1:].encode() + ending)
            else:
                index += 1
            done = index
    return b"".join([*new, *old[done:]])


def keep(store_file: Path, token: str, contents: dict[str, bytes]) -> None:
    if not store_file.exists():
        os.close(os.open(store_file, os.O_WRONLY | os.O_CREAT, 0o600))
    with closing(sqlite3.connect(store_file, timeout=20)) as store:
        store.executescript(TABLES)
        with store:
            for digest, data in contents.items():
                for number, start in enumerate(range(0, max(len(data), 1), CHUNK_BYTES)):
                    chunk = zlib.compress(data[start : start + CHUNK_BYTES], 1)
                    store.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)", [digest, number, chunk])
                store.execute("INSERT OR IGNORE INTO holds VALUES (?, ?)", [token, digest])


class Migration(migrations.Migration):
    dependencies = [("tools", "0013_levels_of_roots")]
    operations = [migrations.RunPython(move_into_the_store, migrations.RunPython.noop)]
