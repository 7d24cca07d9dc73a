"""Git's refs and their logs, as the files hold them. A ref's value is an id, or `ref: ` and another ref's name."""

import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

from tools.fs import safe_open

MAX_BYTES = 64 * 1024 * 1024
MAX_LOOSE = 50_000

HEAD, STASH, PACKED = "HEAD", "refs/stash", "packed-refs"
SHALLOW = "shallow"
BRANCHES = "refs/heads/"
SYMBOLIC = "ref: "

_NAME = re.compile(r"refs(/[^\x00-\x20\x7f~^:?*\[\\/.][^\x00-\x20\x7f~^:?*\[\\/]*(?<!\.lock))+")
_PACKED = re.compile(rb"^([0-9a-f]{40,64}) (\S+)\n(?:\^[0-9a-f]+\n)?", re.MULTILINE)
_LOG_LINE = re.compile(rb"^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) (.*?> (\d{1,18}) .*)\n", re.MULTILINE)


class LogLine(NamedTuple):
    old: str
    new: str
    rest: bytes
    """Who moved the ref, when and why."""
    time: int

    @property
    def identity(self) -> tuple[str, bytes]:
        """Git rewrites `old` when it drops the line before, and a gc adds a tab to a line with no message."""
        return self.new, self.rest.rstrip(b"\t")


def is_name(name: str) -> bool:
    return name == HEAD or _NAME.fullmatch(name) is not None


def is_nothing(object_id: str) -> bool:
    """Tell whether an id in a log stands for no object."""
    return not object_id.strip("0")


def path_of(git_folder: str, name: str) -> str:
    return os.path.join(git_folder, *name.split("/"))


def value_in(data: bytes) -> str:
    return os.fsdecode(data).strip()


def packed_in(data: bytes) -> dict[str, str]:
    listed = {os.fsdecode(name): object_id.decode() for object_id, name in _PACKED.findall(data)}
    return {name: object_id for name, object_id in listed.items() if name != HEAD and is_name(name)}


def shallow_in(data: bytes) -> set[str]:
    """Give the commits at which a shallow history is cut off."""
    return set(data.decode(errors="replace").split())


def packed_without(data: bytes, names: set[str]) -> bytes:
    return _PACKED.sub(lambda line: b"" if os.fsdecode(line[2]) in names else line[0], data)


def read(git_folder: str, name: str) -> bytes:
    return safe_open.read_start(path_of(git_folder, name), MAX_BYTES)


def loose(git_folder: str) -> dict[str, str]:
    """Give the value of HEAD and of each ref that has a file of its own."""
    names, waiting = [HEAD], ["refs"]
    while waiting and len(names) < MAX_LOOSE:
        folder = waiting.pop()
        with suppress(OSError), safe_open.scan_folder(path_of(git_folder, folder)) as entries:
            for entry in entries:
                (waiting if entry.is_dir(follow_symlinks=False) else names).append(f"{folder}/{entry.name}")
    present = (name for name in names if is_name(name) and os.path.lexists(path_of(git_folder, name)))
    return {name: value_in(read(git_folder, name)) for name in present}


def current(git_folder: str) -> dict[str, str]:
    """Give the value of each ref, the branches first."""
    values = loose(git_folder)  # Git packs a ref before it removes its file, so in this order none is missed.
    values = packed_in(read(git_folder, PACKED)) | values
    return {name: values[name] for name in sorted(values)}


def log_in(data: bytes) -> list[LogLine]:
    return [LogLine(old.decode(), new.decode(), rest, int(at)) for old, new, rest, at in _LOG_LINE.findall(data)]


def log_bytes(lines: list[LogLine]) -> bytes:
    return b"".join(b"%s %s %s\n" % (line.old.encode(), line.new.encode(), line.rest) for line in lines)


def new_log_line(old: str, new: str, message: str) -> LogLine:
    now = int(time.time())
    return LogLine(old, new, f"Hermes Bridge <hermesbridge@localhost> {now} +0000\t{message}".encode(), now)


def lines_only_in(lines: list[LogLine], others: list[LogLine]) -> list[LogLine]:
    known = {line.identity for line in others}
    return [line for line in lines if line.identity not in known]
