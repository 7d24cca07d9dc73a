"""Refs and their logs in git's reftable format: a list of tables, which never change, each overriding those before."""

import os
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from tools.git import refs
from tools.git.repository import DAMAGE, number_at

FOLDER = "reftable"
LIST = f"{FOLDER}/tables.list"
MAX_RECORDS = 500_000

_TABLE = re.compile(r"\w[\w.-]*\.(ref|log)")
_LAST_UPDATE = re.compile(rb"^0x[0-9a-f]+-0x([0-9a-f]{1,16})-", re.MULTILINE)
_HEADER_BYTES = {b"REFT\1": 24, b"REFT\2": 28}
_FOOTER_BEYOND_HEADER = 44
_MAX_KEY_BYTES = 4096
_SCRATCH = {"ORIG_HEAD", "AUTO_MERGE"}
_DELETED, _PEELED, _SYMBOLIC = 0, 2, 3


class UnreadableTable(Exception):
    """A table is missing, damaged or too large."""


class LogKey(NamedTuple):
    ref: str
    update: bytes


class Stack(NamedTuple):
    """What the tables of one list amount to."""

    values: dict[str, str]
    logs: dict[LogKey, tuple[str, str]]
    """The old and the new id of each entry."""

    @property
    def tips(self) -> dict[str, str]:
        """The refs that keep objects alive, as `REBASE_HEAD` and its like do not."""
        return {name: value for name, value in self.values.items() if name == refs.HEAD or name.startswith("refs/")}

    @property
    def ids(self) -> set[str]:
        named = {*self.tips.values(), *(each for pair in self.logs.values() for each in pair)}
        return {each for each in named if not each.startswith(refs.SYMBOLIC) and not refs.is_nothing(each)}

    def only_tidies(self, earlier: "Stack", ignored: tuple[str, ...] = ()) -> bool:
        """Tell whether no ref was touched since, as by a gc. Names that start with one of `ignored` do not count."""
        names = {name for name, _ in self.values.items() ^ earlier.values.items()} - _SCRATCH
        names |= {key.ref for key in self.logs.keys() - earlier.logs.keys()}
        names |= {key.ref for key in earlier.logs.keys() - self.logs.keys() if key.ref == refs.STASH}
        return all(name.startswith(ignored) for name in names)


def tables_in(listing: bytes) -> list[str]:
    """Give the names of a list's tables, starting at the git folder."""
    names = os.fsdecode(listing).split()
    if not all(map(_TABLE.fullmatch, names)):
        raise UnreadableTable(LIST)
    return [f"{FOLDER}/{name}" for name in names]


def current(git_folder: str) -> Stack:
    return stack_of(refs.read(git_folder, LIST), lambda name: refs.read(git_folder, name))


def stack_of(listing: bytes, read: Callable[[str], bytes]) -> Stack:
    stack, count = Stack({}, {}), 0
    for name in tables_in(listing):
        try:
            for key, value in _records(read(name)):
                count += 1
                if count > MAX_RECORDS:
                    raise UnreadableTable(name)
                _apply(stack, key, value)
        except (*DAMAGE, zlib.error) as error:
            raise UnreadableTable(name) from error
    return stack


def last_update_in(listing: bytes) -> int:
    """Give the number of the latest update in a list of tables, whose names hold their first and last."""
    return max((int(last, 16) for last in _LAST_UPDATE.findall(listing)), default=0)


def log_lines(table: bytes) -> Iterator[tuple[str, int, refs.LogLine]]:
    """Give each entry of a table's logs, with its ref and the number of its update."""
    try:
        for key, value in islice(_records(table), MAX_RECORDS):
            if isinstance(key, LogKey) and value and not refs.is_nothing(value[1]):
                old, new, time, rest = value
                number = 2**64 - 1 - int.from_bytes(key.update)
                yield key.ref, number, refs.LogLine(old, new, os.fsencode(rest), int(time))
    except (*DAMAGE, zlib.error) as error:
        raise UnreadableTable from error


def _apply(stack: Stack, key: str | LogKey, value: list[str]) -> None:
    if isinstance(key, str):
        stack.values.pop(key, None)
        if value:
            stack.values[key] = value[0]
    elif all(map(refs.is_nothing, value[:2])):  # A deletion, or the mark of an empty log.
        stack.logs.pop(key, None)
    else:
        stack.logs[key] = (value[0], value[1])


def _records(table: bytes) -> Iterator[tuple[str | LogKey, list[str]]]:
    id_bytes = 32 if table.startswith(b"REFT\2") and table[24:28] == b"s256" else 20
    for kind, block in _blocks(table):
        end = len(block) - 2 - 3 * int.from_bytes(block[-2:])
        at, key = 0, b""
        while at < end:
            shared, at = number_at(block, at)
            number, at = number_at(block, at)
            length, form = divmod(number, 8)
            if shared + length > _MAX_KEY_BYTES:
                raise ValueError("No name is so long.")
            key, at = key[:shared] + block[at : at + length], at + length
            if kind == b"r":
                value, at = _ref_at(block, at, form, id_bytes)
                yield os.fsdecode(key), value
            else:
                value, at = _log_at(block, at, form, id_bytes)
                yield LogKey(os.fsdecode(key[:-9]), key[-8:]), value


def _blocks(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Give each block of refs (`r`) or logs (`g`), without its header."""
    at = _HEADER_BYTES.get(table[:5], 0)
    end = len(table) - at - _FOOTER_BEYOND_HEADER
    if not at or zlib.crc32(table[end:-4]) != int.from_bytes(table[-4:]):
        raise ValueError("This is no table.")
    start, inflated = 0, 0  # The first block's length includes the table's header.
    while at < end:
        kind, body = table[at : at + 1], at + 4
        size = start + int.from_bytes(table[at + 1 : body]) - body
        inflated += size
        if size <= 0 or inflated > refs.MAX_BYTES:
            raise ValueError("No block has this size.")
        if kind == b"g":
            stream, packed = zlib.decompressobj(), table[body : body + 2 * size + 64]
            yield kind, stream.decompress(packed, size + 1)
            if not stream.eof:
                raise ValueError("The block does not end.")
            at = body + len(packed) - len(stream.unused_data)
        else:
            at = body + size
            if kind == b"r":
                yield kind, table[body:at]
        while table[at] == 0:
            at += 1
        start = at


def _ref_at(block: bytes, at: int, form: int, id_bytes: int) -> tuple[list[str], int]:
    _, at = number_at(block, at)
    if form == _DELETED:
        return [], at
    if form == _SYMBOLIC:
        target, at = _text_at(block, at)
        return [refs.SYMBOLIC + os.fsdecode(target)], at
    return [block[at : at + id_bytes].hex()], at + (2 * id_bytes if form == _PEELED else id_bytes)


def _log_at(block: bytes, at: int, form: int, id_bytes: int) -> tuple[list[str], int]:
    """Give the old id, the new id, the time, and the rest as a log's file would have it."""
    if form == _DELETED:
        return [], at
    ids = [block[start : start + id_bytes].hex() for start in (at, at + id_bytes)]
    name, at = _text_at(block, at + 2 * id_bytes)
    address, at = _text_at(block, at)
    time, at = number_at(block, at)
    message, at = _text_at(block, at + 2)  # The time zone lies between.
    return [*ids, str(time), os.fsdecode(b"%s <%s> %d +0000\t%s" % (name, address, time, message.rstrip()))], at


def _text_at(block: bytes, at: int) -> tuple[bytes, int]:
    length, at = number_at(block, at)
    return block[at : at + length], at + length
