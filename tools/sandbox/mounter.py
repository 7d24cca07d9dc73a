"""The mounter is a process that joins a running sandbox, and mounts there what its input lists.

Its arguments are what to mount, `masks` or `drafts`, and the path of the mount namespace. Each path comes with the
inode that it must have, since the command could have put something else there.
"""

import errno
import marshal
import os
import struct
import sys
from contextlib import ExitStack, suppress

from tools.sandbox.launcher import call, join

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_CWD, _CLONE, _BY_DESCRIPTORS, _EMPTY_PATH, _RECURSIVE = -100, 0x1, 0x44, 0x1000, 0x8000
_DETACH, _NO_FOLLOW = 2, 8


def main() -> None:
    job, namespace = sys.argv[-2:]
    join(os.open(namespace, os.O_RDONLY))
    if job == "masks":
        _put_masks_on()
    else:
        _serve_drafts()


def _put_masks_on() -> None:
    """Mount stand-ins read-only, each with the masks in it. A path that is its own stand-in only becomes read-only."""
    read_only = struct.pack("4Q", 1, 0, 0, 0)
    for stand_in, path, inode in marshal.loads(sys.stdin.buffer.read()):
        with ExitStack() as held:
            try:
                target = _open(path, inode, held)
            except (FileNotFoundError, NotADirectoryError):  # It waits for the next look.
                continue
            start, name = (target, b"") if stand_in == path else (_AT_CWD, os.fsencode(stand_in))
            source = _clone(start, name, held)
            call("syscall", _MOUNT_SETATTR, source, b"", _EMPTY_PATH, read_only, len(read_only))
            call("syscall", _MOVE_MOUNT, source, b"", target, b"", _BY_DESCRIPTORS)


def _serve_drafts() -> None:
    """Take one order after another, and answer each with the number of its error. One with no source unmounts."""
    with suppress(EOFError):
        while True:
            try:
                _change(*marshal.load(sys.stdin.buffer))
                number = 0
            except OSError as error:
                number = error.errno or errno.EIO
            os.write(sys.stdout.fileno(), bytes([number]))


def _change(path: str, inode: int, source: str = "", source_inode: int = 0) -> None:
    with ExitStack() as held:
        if source:
            clone = _clone(_open(source, source_inode, held), b"", held)
            call("syscall", _MOVE_MOUNT, clone, b"", _open(path, inode, held), b"", _BY_DESCRIPTORS)
            return
        folder, name = os.path.split(path)
        os.chdir(folder)
        _open(name, inode, held)
        call("umount2", os.fsencode(name), _DETACH | _NO_FOLLOW)


def _open(path: str, inode: int, held: ExitStack) -> int:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    if os.fstat(descriptor).st_ino != inode:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return descriptor


def _clone(start: int, name: bytes, held: ExitStack) -> int:
    descriptor = call("syscall", _OPEN_TREE, start, name, _CLONE | _EMPTY_PATH | _RECURSIVE)
    held.callback(os.close, descriptor)
    return descriptor
