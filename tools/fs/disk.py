"""Single operations on a checked path, none of which follows a link."""

import ctypes
import errno
import hashlib
import json
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from tools.fs import safe_open
from tools.fs.paths import folders_above

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.EMLINK)
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS.
_CHUNK_BYTES = 64 * 1024

FOLDER = "folder"
LINK = "link:"
PIPE = "pipe"
SOCKET = "socket"

_WITHOUT_CONTENT = {stat.S_IFDIR: FOLDER, stat.S_IFIFO: PIPE, stat.S_IFSOCK: SOCKET}
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_KEPT_ATTRIBUTES = ("user.", "system.posix_acl_")
"""The others are the system's own, such as a security label."""


@dataclass(frozen=True)
class FileContent:
    """A file's bytes and mode."""

    data: bytes = field(repr=False)
    mode: int | None
    """The file's mode, or None for a new file, which gets what the umask allows."""
    executable: bool = False
    """Whether a new file is to be executable."""
    attributes: str | None = None
    """As `attributes_of` gives them, or None for a new file, which gets what its folder hands down."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def chunks(self) -> Iterable[bytes]:
        return [self.data]

    def made_executable(self, executable: bool | None) -> "FileContent":
        if executable is None:
            return self
        if self.mode is None:
            return replace(self, executable=executable)
        if executable:  # For whoever may read it.
            return replace(self, mode=self.mode | (self.mode & 0o444) >> 2)
        return replace(self, mode=self.mode & ~0o111)


@dataclass(frozen=True)
class StoredFile:
    """A file whose bytes are fetched only when it is written. A PIPE or SOCKET has none."""

    digest: str
    mode: int | None
    chunks: Callable[[], Iterable[bytes]] = field(compare=False)
    attributes: str | None = None
    executable = False


@dataclass(frozen=True)
class Symlink:
    """A symbolic link."""

    target: str
    mode = None

    @property
    def digest(self) -> str:
        return LINK + self.target


@dataclass(frozen=True)
class Folder:
    """A folder, without what is in it. With no mode, a new one gets what the umask allows."""

    mode: int | None = None
    attributes: str | None = None
    digest = FOLDER


DiskNode = FileContent | StoredFile | Symlink | Folder


@dataclass(frozen=True)
class FileWrite:
    """What is at a path now, and what is to be there. None stands for nothing."""

    path: str
    before: DiskNode | None
    after: DiskNode | None


class Inspection(NamedTuple):
    status: os.stat_result
    digest: str
    descriptor: int | None
    """A regular file is open for as long as the inspection lasts."""


def is_executable(node: DiskNode | None) -> bool:
    if isinstance(node, Folder | Symlink | None):
        return False
    return node.executable or bool((node.mode or 0) & stat.S_IXUSR)


def load(path: str, limit: int) -> FileContent | None:
    """Read a file, or give None if there is none. Of a longer one, read `limit` bytes and one more."""
    try:
        with safe_open.open_file(path) as file:
            status = os.fstat(file.fileno())
            data = file.read(min(limit, status.st_size) + 1)
            return FileContent(data, stat.S_IMODE(status.st_mode), attributes=attributes_of(file.fileno()))
    except FileNotFoundError:
        return None


def load_node(path: str, limit: int) -> FileContent | Symlink | Folder | None:
    """Read whatever is at a path. A pipe, socket or device raises OSError."""
    if (status := status_of(path)) is None:
        return None
    if stat.S_ISLNK(status.st_mode):
        return Symlink(target_of(path))
    return Folder(stat.S_IMODE(status.st_mode)) if stat.S_ISDIR(status.st_mode) else load(path, limit)


def status_of(path: str) -> os.stat_result | None:
    """Give None if nothing is at the path, also where a file or a link stands in place of one of its folders."""
    try:
        with safe_open.parent_of(path) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise


def target_of(path: str) -> str:
    with safe_open.parent_of(path) as (folder, name):
        return os.readlink(name, dir_fd=folder)


def digest_of(path: str) -> str | None:
    """Give the `digest` of the node at a path: None if there is none, and empty if it cannot be read."""
    try:
        with inspected(path) as found:
            return found.digest if found else None
    except OSError:
        return ""


@contextmanager
def inspected(path: str) -> Iterator[Inspection | None]:
    """Look at whatever is at a path, with few system calls. Nothing is there behind a file or a link either."""
    descriptor = found = None
    try:
        try:
            with safe_open.parent_of(path) as (folder, name):
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                if stat.S_ISLNK(status.st_mode):
                    digest = LINK + os.readlink(name, dir_fd=folder)
                elif stat.S_IFMT(status.st_mode) in _WITHOUT_CONTENT:
                    digest = _WITHOUT_CONTENT[stat.S_IFMT(status.st_mode)]
                else:
                    descriptor = safe_open.open_in(folder, name, status)
                    digest = _digest_of_content(descriptor)
            found = Inspection(status, digest, descriptor)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
        yield found
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _digest_of_content(descriptor: int) -> str:
    hasher = hashlib.sha256()  # `hashlib.file_digest` spends longer on its buffer than on a small file.
    for chunk in iter(partial(os.read, descriptor, _CHUNK_BYTES), b""):
        hasher.update(chunk)
    return hasher.hexdigest()


def attributes_of(file: int | str) -> str:
    """Give a file's extended attributes and ACL as JSON, with the values in hex, or "" if it has none."""
    if sys.platform != "linux":
        return ""
    try:
        names = sorted(name for name in os.listxattr(file) if name.startswith(_KEPT_ATTRIBUTES))
        values = {name: os.getxattr(file, name).hex() for name in names}
    except OSError:  # Its file system has none.
        return ""
    return json.dumps(values) if values else ""


def attributes_at(path: str) -> str:
    """Give the attributes of a file or folder, or "" if they cannot be read."""
    try:
        with _opened(path) as descriptor:
            return attributes_of(descriptor)
    except OSError:
        return ""


def attributes_without(now: str, before: str, after: str) -> str:
    """Take what changed between two sets of attributes out of the present one. What was set again since stays."""
    values, old, new = (json.loads(each or "{}") for each in (now, before, after))
    values |= {name: old.get(name) for name in old.keys() | new.keys() if values.get(name) == new.get(name)}
    kept = {name: values[name] for name in sorted(values) if values[name] is not None}
    return json.dumps(kept) if kept else ""


def set_folder_attributes(path: str, attributes: str | None) -> None:
    if attributes is not None and digest_of(path) == FOLDER and attributes_at(path) != attributes:
        with _opened(path) as descriptor:
            _set_attributes(descriptor, attributes)


def _set_attributes(descriptor: int, attributes: str | None) -> None:
    if sys.platform != "linux" or attributes is None:
        return
    present = attributes_of(descriptor)
    if present == attributes:
        return
    wanted = json.loads(attributes or "{}")
    try:
        for name in json.loads(present or "{}").keys() - wanted.keys():
            os.removexattr(descriptor, name)
        for name in sorted(wanted, reverse=True):  # The ACL comes last, since it may forbid writing the others.
            os.setxattr(descriptor, name, bytes.fromhex(wanted[name]))
    except OSError as error:
        if error.errno != errno.ENOTSUP:  # A file may have moved to a file system that has none.
            raise


@contextmanager
def _opened(path: str) -> Iterator[int]:
    if sys.platform != "linux":
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))
    with safe_open.parent_of(path) as (folder, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def are_one(path: str, other: str) -> bool:
    """Tell whether both names exist, and are of the same file."""
    first, second = status_of(path), status_of(other)
    return first is not None and second is not None and os.path.samestat(first, second)


def create(path: str, node: FileContent | StoredFile | Symlink, *, owned_like: str, sync: bool = True) -> None:
    """Write a new file, with the owner of another if that exists and the system allows it."""
    with safe_open.parent_of(path) as (folder, name):
        if isinstance(node, Symlink):
            os.symlink(node.target, name, dir_fd=folder)
            return
        if sys.platform != "win32" and node.digest in (PIPE, SOCKET):
            os.mknod(name, 0o600 | (stat.S_IFIFO if node.digest == PIPE else stat.S_IFSOCK), dir_fd=folder)
            os.chmod(name, node.mode or 0o600, dir_fd=folder, follow_symlinks=False)
            return
        if node.mode is not None:
            mode = 0o600  # Until it is written, and gets its own.
        elif node.executable:
            mode = 0o777
        else:
            mode = 0o666
        with open(os.open(name, _CREATE, mode, dir_fd=folder), "wb") as file:
            file.writelines(node.chunks())
            file.flush()
            with suppress(OSError):
                if folder is not None:
                    _own_like(file.fileno(), folder, path, owned_like)
            _set_attributes(file.fileno(), node.attributes)
            if node.mode is not None:
                os.chmod(name if folder is None else file.fileno(), node.mode)
            if sync:
                os.fsync(file.fileno())


def overwrite(path: str, node: FileContent | StoredFile, modified_at: int | None = None) -> None:
    """Give a file a new content, mode and time in nanoseconds. It keeps its inode, and so whatever is mounted on it."""
    with safe_open.open_file(path) as file:
        status = os.fstat(file.fileno())
        mode = stat.S_IMODE(status.st_mode) if node.mode is None else node.mode
        _set_mode(file.fileno(), stat.S_IMODE(status.st_mode) & mode | stat.S_IRUSR | stat.S_IWUSR)
        if _digest_of_content(file.fileno()) != node.digest:
            with open(f"/proc/self/fd/{file.fileno()}", "wb") as writing:
                writing.writelines(node.chunks())
        _set_attributes(file.fileno(), node.attributes)
        _set_mode(file.fileno(), mode)
        if modified_at is not None:
            with suppress(PermissionError):  # It is another user's.
                os.utime(file.fileno(), ns=(status.st_atime_ns, modified_at))


def _set_mode(descriptor: int, mode: int) -> None:
    if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
        os.chmod(descriptor, mode)


def replace_with(path: str, node: FileContent | Symlink) -> None:
    """Put a file or link in a path's place at one stroke."""
    new = hidden_name_beside(path)
    try:
        create(new, node, owned_like=path, sync=False)
        rename(new, path)
    except OSError:
        remove(new)
        raise


def hidden_name_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".hermesbridge-{os.urandom(4).hex()}.new")


def _own_like(descriptor: int, folder: int, path: str, model: str) -> None:
    above, _, name = model.rpartition("/")
    if above == path.rpartition("/")[0]:
        old: os.stat_result | None = os.stat(name, dir_fd=folder, follow_symlinks=False)
    else:
        old = status_of(model)
    if old:
        os.fchown(descriptor, old.st_uid, old.st_gid)


def sync_file_systems(folders: Iterable[str]) -> None:
    """Write through all that waits on the file systems of these folders. Only Linux can."""
    for folder in {os.stat(folder).st_dev: folder for folder in folders}.values():
        with _opened(folder) as descriptor:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def link(path: str, other: str) -> None:
    """Give a file a second name, never replacing one. Without hard links, it loses the first."""
    with _both(path, other) as (folder, name, other_folder, other_name):
        try:
            if folder is None:  # On Windows, each value of follow_symlinks is refused by some version of Python.
                os.link(name, other_name)
            else:
                os.link(name, other_name, src_dir_fd=folder, dst_dir_fd=other_folder, follow_symlinks=False)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            if os.path.lexists(other):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), other) from None
            os.rename(name, other_name, src_dir_fd=folder, dst_dir_fd=other_folder)


def rename(path: str, other: str) -> None:
    with _both(path, other) as (folder, name, other_folder, other_name):
        os.replace(name, other_name, src_dir_fd=folder, dst_dir_fd=other_folder)


def replace_keeping(path: str, new: str, old: str) -> None:
    """Put `new` at `path`, and give what was there at that instant the name `old`, so that no save is overwritten.

    Where the system cannot exchange two names, the path is empty for a moment, and a save in that moment raises
    FileExistsError. `old` lies beside `new`, and is a second name of it until the exchange.
    """
    if exchange := _exchange_call():
        with _both(new, path) as (folder, name, other_folder, other_name), suppress(OSError):
            old_name = os.path.basename(old)
            os.link(name, old_name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
            if exchange(folder, os.fsencode(old_name), other_folder, os.fsencode(other_name), _EXCHANGE) == 0:
                return
        remove(old)
    rename(path, old)
    link(new, path)


def remove(path: str) -> None:
    if os.path.lexists(path):
        with safe_open.parent_of(path) as (folder, name):
            if folder is None and not os.path.islink(name):  # Windows keeps a read-only file from being deleted.
                os.chmod(name, stat.S_IREAD | stat.S_IWRITE)
            os.unlink(name, dir_fd=folder)


def remove_tree(path: str) -> None:
    with safe_open.parent_of(path) as (folder, name):
        shutil.rmtree(name, dir_fd=folder)


def missing_folders(path: str) -> list[str]:
    """List the folders that a file needs and lacks, outermost first."""
    missing: list[str] = []
    for folder in folders_above(path):
        if os.path.lexists(folder):
            break
        missing.insert(0, folder)
    return missing


def make_folder(path: str, *, private: bool = False) -> None:
    with safe_open.parent_of(path) as (folder, name):
        os.mkdir(name, 0o700 if private else 0o777, dir_fd=folder)


def set_folder_mode(path: str, mode: int) -> None:
    """Change the mode of a folder, if one is at the path and has another."""
    status = status_of(path)
    if status is None or not stat.S_ISDIR(status.st_mode) or stat.S_IMODE(status.st_mode) == mode:
        return
    with safe_open.parent_of(path) as (folder, name):
        if folder is None:
            os.chmod(name, mode)
        else:
            os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)


def remove_if_empty(path: str) -> bool:
    """Remove a folder, and tell whether it was one that held nothing."""
    try:
        with safe_open.parent_of(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        return False
    return True


@contextmanager
def _both(path: str, other: str) -> Iterator[tuple[int | None, str, int | None, str]]:
    with safe_open.parent_of(path) as (folder, name):
        other_folder, _, other_name = other.rpartition("/")
        if folder is not None and path == f"{other_folder}/{name}":
            yield folder, name, folder, other_name
            return
        with safe_open.parent_of(other) as second:
            yield folder, name, *second


def _exchange_call() -> Callable[..., int] | None:
    return _system_exchange() if safe_open.CAN_WALK else None


@cache
def _system_exchange() -> Callable[..., int] | None:
    return getattr(ctypes.CDLL(None), "renameatx_np" if sys.platform == "darwin" else "renameat2", None)
