"""The files as the command sees them: where its paths lead, what is masked, and which files it has open."""

import errno
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from tools.fs import safe_open
from tools.fs.paths import MAX_LINKS, MAX_PATH_LENGTH, mount_table_path

AT_CWD = -100
DELETED = " (deleted)"
"""Linux ends the path of a descriptor so if its file has no name."""
UNTOLD_PART = "…" * MAX_PATH_LENGTH
"""Stands for the part of a path that is too long for the system to give."""

_OWN_PROCESS = re.compile(r"/proc/(self|thread-self)")
_PIDFD_GETFD = 438


class SandboxView:
    def __init__(self, root: int) -> None:
        self._root = root
        self.has_other_roots = False
        """Whether any of its processes has asked for a root of its own."""
        self.drafts: set[tuple[int, int]] = set()
        """The device and inode of each."""

    def resolve(self, thread: int, descriptor: int, given: str, *, follows: bool, in_root: bool = False) -> str:
        """Give the real path that a call names. `in_root` makes the descriptor stand for the root, as openat2 can."""
        root = "/"
        if in_root:
            root = self.path_of(thread, descriptor)
        elif self.has_other_roots:
            root = _link_of(thread, "root")
        start = root if given.startswith("/") else self.path_of(thread, descriptor)
        if not given or not start.startswith("/"):  # Such as a pipe.
            return start
        path = f"{start.rstrip('/')}/{given.lstrip('/')}"
        is_one_name = "/" not in given and not follows
        if ".." not in given and (is_one_name or self._has_no_link(path, follows=follows)):
            return os.path.normpath(path)
        return self._walk(thread, root, start, given, follows=follows)

    def path_of(self, thread: int, descriptor: int) -> str:
        if descriptor == AT_CWD:
            return _link_of(thread, "cwd")
        try:
            return _link_of(thread, f"fd/{descriptor}")
        except FileNotFoundError:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF)) from None
        except PermissionError:  # It has made itself undumpable, which shuts that folder.
            return _path_of_a_copy(thread, descriptor)

    def _has_no_link(self, path: str, *, follows: bool) -> bool:
        flags = os.O_PATH if follows else os.O_PATH | os.O_NOFOLLOW
        try:
            os.close(safe_open.open_without_links(self._root, path[1:] or ".", flags))
        except OSError as error:
            return error.errno != errno.ELOOP
        return True

    def _walk(self, thread: int, root: str, path: str, given: str, *, follows: bool) -> str:
        """Follow the links one by one, also those that dangle and those in /proc."""
        names, links = given.split("/")[::-1], 0
        while names:
            name = names.pop()
            if name == ".." and path != root:
                path = os.path.dirname(path)
            if name in ("", ".", ".."):
                continue
            ahead = os.path.join(path, name)
            target = self._target_of(thread, ahead) if names or follows else ""
            if not target:
                path = ahead
                continue
            links += 1
            if links > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            if target.startswith("/"):
                path = "/" if ahead.startswith("/proc/") else root
            names += target.split("/")[::-1]
        return path

    def _target_of(self, thread: int, path: str) -> str:
        """Give where a link leads, or "" for anything else. To the witness, the sandbox's /proc has no `self`."""
        with suppress(OSError):
            if not _OWN_PROCESS.match(path):
                return os.readlink(path[1:], dir_fd=self._root)
            name = _OWN_PROCESS.sub("", path, count=1).lstrip("/")
            if re.fullmatch(r"fd/\d{1,9}", name):
                return self.path_of(thread, int(name[3:]))
            if name in ("cwd", "root"):
                return _link_of(thread, name)
            if found := re.fullmatch(r"task/(\d+)", name):
                return f"/proc/{found[1]}"
        return ""

    def shows(self, path: str, status: os.stat_result) -> bool:
        """Tell whether the command sees the host's own file at a path, or a draft of it, and no mask."""
        try:
            seen = self.status_of(path)
        except OSError:
            return False
        return os.path.samestat(seen, status) or (seen.st_dev, seen.st_ino) in self.drafts

    def status_of(self, path: str) -> os.stat_result:
        return os.stat(path[1:], dir_fd=self._root, follow_symlinks=False)

    def open(self, path: str, flags: int) -> int:
        return safe_open.open_without_links(self._root, path[1:], flags | os.O_NOFOLLOW)

    def inode_if_writable(self, path: str) -> int | None:
        """Give the inode of a file or folder that lies on a mount which the command can write."""
        try:
            descriptor = safe_open.open_without_links(self._root, path[1:], os.O_PATH)
        except OSError:
            return None
        try:
            return None if os.fstatvfs(descriptor).f_flag & os.ST_RDONLY else os.fstat(descriptor).st_ino
        finally:
            os.close(descriptor)

    def namespace(self) -> str:
        """Give a path by which another process can join its mounts."""
        return f"/proc/{os.getpid()}/fd/{self._root}/proc/1/ns/mnt"

    def open_for_writing(self) -> set[int] | None:
        """Give the inodes that its processes have open or mapped for writing, or None if they changed meanwhile."""
        try:
            processes = self._processes()
            inodes = {inode for process in processes for inode in self._written_by(process)}
            return inodes if self._processes() == processes else None
        except OSError:
            return None

    def _processes(self) -> list[str]:
        return sorted(filter(str.isdecimal, os.listdir(f"/proc/self/fd/{self._root}/proc")))

    def _written_by(self, process: str) -> list[int]:
        folder, inodes = f"/proc/self/fd/{self._root}/proc/{process}", []
        for link in os.scandir(f"{folder}/fd"):
            if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                inodes.append(link.stat().st_ino)
        with open(f"{folder}/maps", "rb") as maps:
            return inodes + [int(inode) for inode in re.findall(rb" ...s \S+ \S+ (\d+)", maps.read())]


def _link_of(thread: int, name: str) -> str:
    link = f"/proc/{thread}/{name}"
    try:
        return os.readlink(link)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
    return os.path.join(_mount_point_of(thread, link), UNTOLD_PART)  # On the same mount, and too long too.


def _mount_point_of(thread: int, link: str) -> str:
    descriptor = os.open(link, os.O_PATH)
    try:
        mount = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes().partition(b"mnt_id:")[2].split()[0]
    finally:
        os.close(descriptor)
    for line in Path(f"/proc/{thread}/mountinfo").read_bytes().splitlines():
        if line.startswith(mount + b" "):
            return mount_table_path(line.split(b" ")[4])
    raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))


def _path_of_a_copy(thread: int, descriptor: int) -> str:
    with open(f"/proc/{thread}/status", "rb") as status:
        process = os.pidfd_open(int(status.read().partition(b"\nTgid:")[2].split()[0]))
    try:
        copy = safe_open.system_call(_PIDFD_GETFD, process, descriptor, 0)
    finally:
        os.close(process)
    try:
        return os.readlink(f"/proc/self/fd/{copy}")
    finally:
        os.close(copy)
