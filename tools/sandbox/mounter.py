"""This script puts masks on in a sandbox that is running. It imports nothing of the bridge.

Its argument is the id of a process in there. Its input is a JSON list of masks: each has its stand-in's path as the
sandbox sees it, the path to cover, and that path's inode.
"""

import ctypes
import fcntl
import json
import os
import sys

_GET_OWNING_USER_NAMESPACE = 0xB701
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_AT_CWD, _CLONE, _BY_DESCRIPTORS = -100, 0x1, 0x44

_system = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_system, function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _enter(process: str) -> None:
    mounts = os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, _GET_OWNING_USER_NAMESPACE)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        _call("setns", owner, 0)
    _call("setns", mounts, 0)


def _cover(stand_in: str, path: str, inode: int) -> None:
    """Mount a stand-in, which is read-only as its own folder is. A path that has changed waits for the next look."""
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return
    if os.fstat(target).st_ino == inode:
        source = _call("syscall", _OPEN_TREE, _AT_CWD, os.fsencode(stand_in), _CLONE)
        _call("syscall", _MOVE_MOUNT, source, b"", target, b"", _BY_DESCRIPTORS)
        os.close(source)
    os.close(target)


def main() -> None:
    masks = json.loads(sys.stdin.buffer.read())
    _enter(sys.argv[1])
    for mask in masks:
        _cover(*mask)


if __name__ == "__main__":
    main()
