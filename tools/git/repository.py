"""A repository's own files: where they lie, what each is, and what the index lists."""

import glob
import hashlib
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from tools.fs import safe_open
from tools.fs.paths import folders_above

MAX_INDEX_BYTES = 64 * 1024 * 1024

_DOT_GIT = f"{os.sep}.git{os.sep}"
_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[^/]+|[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64})\Z")
_FOR_PEOPLE = re.compile(r"/\.git(/(HEAD|commondir|config[^/]*|(refs|hooks|info)/.*))?\Z")

# An entry of the index has times, a mode, sizes, the id of its content, two or four bytes of flags, and a name.
HEADER_BYTES = 12
_MODE_AT = 24
_ID_AT = 40
SHA1_BYTES = 20
_SHA256_BYTES = 32
_REGULAR_FILE = 8
_HAS_MORE_FLAGS = 0x40
_NUMBER_GOES_ON = 0x80
MAX_NAME_BYTES = 4096
DAMAGE = (struct.error, IndexError, ValueError)


def top_of(folder: str) -> Path | None:
    """Find the top folder of the repository that holds this one."""
    for each in (Path(folder), *Path(folder).parents):
        if os.path.lexists(each / ".git"):
            return each
    return None


def git_folder(top: str | Path) -> str:
    """Give the folder that holds the index. In a worktree or a submodule, `.git` is a file that names it."""
    dot_git = os.path.join(top, ".git")
    return named_in(dot_git, "gitdir: ") or dot_git


def common_folder(own_folder: str) -> str:
    """Give the folder that holds the objects and the configuration. A worktree shares those of its repository."""
    return named_in(os.path.join(own_folder, "commondir")) or own_folder


def named_in(file: str, prefix: str = "") -> str | None:
    """Give the real path that a `.git`, `commondir` or `gitdir` file leads to."""
    return named_by(safe_open.read_start(file), file, prefix)


def named_by(data: bytes, file: str, prefix: str) -> str | None:
    """Give the real path that such a file would lead to if it held this."""
    text = os.fsdecode(data).rstrip("\r\n")
    if not text or "\0" in text or not text.startswith(prefix):
        return None
    return os.path.realpath(os.path.join(os.path.dirname(file), text.removeprefix(prefix)))


def is_git_folder(folder: str, exists: Callable[[str], bool] = os.path.lexists) -> bool:
    """Tell whether git would take a folder for a repository's own, whatever its name."""

    def has(name: str) -> bool:
        return exists(os.path.join(folder, name))

    if not has("HEAD"):
        return False
    return has("commondir") or (has("objects") and has("refs"))


class GitFolders:
    """Finds the git folder that holds a path: a `.git`, a bare repository, or that of a worktree or submodule."""

    def __init__(self, exists: Callable[[str], bool] = os.path.lexists) -> None:
        self._exists = exists
        self._holders: dict[str, str | None] = {}

    def holder_of(self, path: str) -> str | None:
        passed, holder = [], None
        for folder in folders_above(path):
            if folder in self._holders:
                holder = self._holders[folder]
                break
            passed.append(folder)
            if is_git_folder(folder, self._exists):
                holder = folder
                break
        self._holders |= dict.fromkeys(passed, holder)
        return holder


def main_folder(git_folder: str) -> str:
    """Give the git folder that a worktree's lies in. Unlike `common_folder`, this trusts no file's content."""
    above = os.path.dirname(git_folder)
    if os.path.basename(above) == "worktrees" and is_git_folder(os.path.dirname(above)):
        return os.path.dirname(above)
    return git_folder


def name_in(git_folder: str, path: str) -> str:
    return path[len(git_folder) + 1 :].replace(os.sep, "/")


def id_bytes_of(own_folder: str) -> int:
    configuration = safe_open.read_start(os.path.join(common_folder(own_folder), "config"), 65536)
    if re.search(rb"(?i)objectformat\s*=\s*sha256", configuration):
        return _SHA256_BYTES
    return SHA1_BYTES


def branch(top: Path) -> str | None:
    """Give the current branch, or the commit if there is none."""
    head = safe_open.read_start(os.path.join(git_folder(top), "HEAD"), 1000).decode(errors="replace").strip()
    if re.fullmatch("[0-9a-f]{40,64}", head):
        return f"(detached at {head[:12]})"
    named = re.fullmatch(r"ref: refs/heads/(?!\.invalid\Z)(\S+)", head)  # With reftable, HEAD names no real branch.
    return named[1] if named else None


def dot_git_of(path: str) -> str | None:
    """Give the `.git` that a path is or lies in."""
    above, found, _ = (path + os.sep).partition(_DOT_GIT)
    return above + _DOT_GIT[:-1] if found else None


def is_object(path: str) -> bool:
    """Tell whether a path is a loose object, a pack or a file of git-lfs, in a bare repository too."""
    return "objects" in path and _OBJECT.search(path.replace(os.sep, "/")) is not None


def is_for_people(path: str) -> bool:
    """Tell whether a path in a `.git` is one whose diff a person would want to read."""
    return _FOR_PEOPLE.search(path.replace(os.sep, "/")) is not None and not path.endswith(".sample")


def is_lock(path: str) -> bool:
    """Tell whether a path is one of git's locks, which would stop git if it were brought back."""
    return path.endswith(".lock") and _DOT_GIT in path


def is_index(path: str) -> bool:
    return path.endswith(f"{os.sep}index") and _DOT_GIT in path


def read_index(own_folder: str) -> bytes:
    return safe_open.read_start(os.path.join(own_folder, "index"), MAX_INDEX_BYTES)


def index_stamp(own_folder: str) -> tuple[int, ...] | None:
    """Give numbers that any change to the index alters, or None if there is no index."""
    try:
        status = os.lstat(os.path.join(own_folder, "index"))
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def may_track(own_folder: str, names: Iterable[str]) -> bool:
    """Tell cheaply whether the index could hold any of these files, or anything in these folders."""
    index = read_index(own_folder)
    if not index:
        return False
    if index[4:8] not in (b"\0\0\0\2", b"\0\0\0\3"):  # Version 4 shortens its names.
        return True
    if glob.glob("sharedindex.*", root_dir=own_folder):  # A split index keeps most of them in another file.
        return True
    return any(os.fsencode(name) + end in index for name in names for end in (b"\0", b"/"))


def tracked(top: Path) -> Iterator[str]:
    """List the regular files in the index, with `/` in their paths. An index that is not understood gives no more."""
    return (name for name, _ in _tracked_files(git_folder(top)))


def blob_ids(own_folder: str) -> dict[str, bytes]:
    """Give the id of each tracked file's content. An index that has not changed is not read again."""
    return _blob_ids(own_folder, index_stamp(own_folder))


@lru_cache(maxsize=4)
def _blob_ids(own_folder: str, _stamp: object) -> dict[str, bytes]:
    return dict(_tracked_files(own_folder))


def tracks_anything_in(own_folder: str, folder: str) -> bool:
    """Tell whether the index has a file, link or submodule at or below a name. Of a split index, all parts count."""
    if not may_track(own_folder, [folder]):
        return False
    start = os.fsencode(f"{folder}/")
    return any(name.startswith(start) for name in _names_as_folders(own_folder, index_stamp(own_folder)))


@lru_cache(maxsize=4)
def _names_as_folders(own_folder: str, _stamp: object) -> list[bytes]:
    files = ["index", *glob.glob("sharedindex.*", root_dir=own_folder)]
    parts = (safe_open.read_start(os.path.join(own_folder, file), MAX_INDEX_BYTES) for file in files)
    return [name + b"/" for part in parts for name, _ in _named_entries(part, id_bytes_of(own_folder))]


def blob_id_of(data: bytes, algorithm: str = "sha1") -> bytes:
    """Give the id under which git would store this content."""
    digest = hashlib.new(algorithm, b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.digest()


def staged(index: bytes) -> str:
    """Hash the modes, objects, flags and names in an index, without its cached times. Give "" if it is no index."""
    id_bytes = SHA1_BYTES
    if hashlib.sha256(index[:-_SHA256_BYTES]).digest() == index[-_SHA256_BYTES:]:
        id_bytes = _SHA256_BYTES
    digest = hashlib.sha256()
    following = HEADER_BYTES
    try:
        for start, _, _, end, following in index_entries(index, id_bytes):  # noqa: B007
            digest.update(index[start + _MODE_AT : start + _MODE_AT + 4] + index[start + _ID_AT : end + 1])
    except DAMAGE:
        return ""
    if index[following : following + 4] == b"link":  # A split index has only the differences from another file.
        return ""
    return digest.hexdigest()


def _tracked_files(own_folder: str) -> Iterator[tuple[str, bytes]]:
    index = read_index(own_folder)
    id_bytes = id_bytes_of(own_folder)
    for name, start in _named_entries(index, id_bytes):
        if index[start + _MODE_AT + 2] >> 4 == _REGULAR_FILE:
            yield os.fsdecode(name), index[start + _ID_AT : start + _ID_AT + id_bytes]


def _named_entries(index: bytes, id_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Give each entry's name and start, as far as the index is understood."""
    name = b""
    try:
        for start, dropped, name_at, end, _ in index_entries(index, id_bytes):
            kept = b"" if dropped is None else name[: len(name) - dropped]
            name = (kept + index[name_at:end])[:MAX_NAME_BYTES]
            yield name, start
    except DAMAGE:
        return


def index_entries(index: bytes, id_bytes: int) -> Iterator[tuple[int, int | None, int, int, int]]:
    """Walk an index, raising one of `DAMAGE` where it is not understood.

    Give each entry's start, what it drops of the name before, its name's start and end, and the next one's start.
    Only in version 4 does a name continue the one before it.
    """
    signature, version, count = struct.unpack_from(">4sII", index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("This is no index.")
    start = HEADER_BYTES
    for _ in range(count):
        flags_at = start + _ID_AT + id_bytes
        name_at = flags_at + (4 if index[flags_at] & _HAS_MORE_FLAGS else 2)
        if version == 4:
            dropped, name_at = number_at(index, name_at)
            end = index.index(0, name_at)
            following = end + 1
        else:
            dropped = None
            end = index.index(0, name_at)
            following = start + (end - start + 8) // 8 * 8
        yield start, dropped, name_at, end, following
        start = following


def number_at(index: bytes, at: int) -> tuple[int, int]:
    """Read a number that has seven bits in each byte, and give it with the place after it."""
    number = index[at] & 0x7F
    while index[at] & _NUMBER_GOES_ON:
        if number.bit_length() > 64:
            raise ValueError("No number is so large.")
        at += 1
        number = (number + 1) << 7 | index[at] & 0x7F
    return number, at + 1
