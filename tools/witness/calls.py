"""The system calls that can change a file, and the seccomp filter that makes each of them wait for the witness."""

import errno
import platform
import struct
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class Action(Enum):
    OPEN = auto()
    OPEN_HOW = auto()
    """The flags of this open lie in memory."""
    CREATE = auto()
    """It is an open with fixed flags."""
    TRUNCATE = auto()
    SET_MODE = auto()
    SET_ATTRIBUTE = auto()
    SET_TIMES = auto()
    """It changes the times. Undo does not restore those, but must not take this for someone else's write."""
    MAKE = auto()
    MAKE_FOLDER = auto()
    MAKE_SYMLINK = auto()
    LINK = auto()
    REMOVE = auto()
    REMOVE_FOLDER = auto()
    RENAME = auto()
    BIND = auto()
    CONNECT = auto()
    """It writes nothing. It is heard so that the owner can be asked about a port of their machine."""
    CHROOT = auto()


class PathArguments(NamedTuple):
    """Which arguments of a call hold a descriptor, and a path that starts from there. It may lack either."""

    descriptor: int | None
    path: int | None


class CallKind(NamedTuple):
    action: Action
    paths: tuple[PathArguments, ...]
    flags: int | None = None
    """The argument that holds its flags."""
    follows: bool = False
    """Whether it follows a link at the end of its first path, unless its flags say otherwise."""


_FIRST, _SECOND, _BY_DESCRIPTOR = PathArguments(None, 0), PathArguments(None, 1), PathArguments(0, None)
_FIRST_AT, _SECOND_AT = PathArguments(0, 1), PathArguments(2, 3)

_X86_64, _I386, _ARM64 = 0xC000003E, 0x40000003, 0xC00000B7
_CALLS: dict[str, tuple[CallKind, tuple[int | None, int | None, int | None]]] = {
    # Each has its numbers on x86-64, on i386 and on ARM64.
    "openat": (CallKind(Action.OPEN, (_FIRST_AT,), flags=2), (257, 295, 56)),
    "open": (CallKind(Action.OPEN, (_FIRST,), flags=1), (2, 5, None)),
    "openat2": (CallKind(Action.OPEN_HOW, (_FIRST_AT,), flags=2), (437, 437, 437)),
    "creat": (CallKind(Action.CREATE, (_FIRST,), follows=True), (85, 8, None)),
    "truncate": (CallKind(Action.TRUNCATE, (_FIRST,), follows=True), (76, 92, 45)),
    "truncate64": (CallKind(Action.TRUNCATE, (_FIRST,), follows=True), (None, 193, None)),
    "rename": (CallKind(Action.RENAME, (_FIRST, _SECOND)), (82, 38, None)),
    "renameat": (CallKind(Action.RENAME, (_FIRST_AT, _SECOND_AT)), (264, 302, 38)),
    "renameat2": (CallKind(Action.RENAME, (_FIRST_AT, _SECOND_AT), flags=4), (316, 353, 276)),
    "unlink": (CallKind(Action.REMOVE, (_FIRST,)), (87, 10, None)),
    "unlinkat": (CallKind(Action.REMOVE, (_FIRST_AT,), flags=2), (263, 301, 35)),
    "rmdir": (CallKind(Action.REMOVE_FOLDER, (_FIRST,)), (84, 40, None)),
    "mkdir": (CallKind(Action.MAKE_FOLDER, (_FIRST,)), (83, 39, None)),
    "mkdirat": (CallKind(Action.MAKE_FOLDER, (_FIRST_AT,)), (258, 296, 34)),
    "link": (CallKind(Action.LINK, (_FIRST, _SECOND)), (86, 9, None)),
    "linkat": (CallKind(Action.LINK, (_FIRST_AT, _SECOND_AT), flags=4), (265, 303, 37)),
    "symlink": (CallKind(Action.MAKE_SYMLINK, (_SECOND,)), (88, 83, None)),
    "symlinkat": (CallKind(Action.MAKE_SYMLINK, (PathArguments(1, 2),)), (266, 304, 36)),
    "mknod": (CallKind(Action.MAKE, (_FIRST,)), (133, 14, None)),
    "mknodat": (CallKind(Action.MAKE, (_FIRST_AT,)), (259, 297, 33)),
    "chmod": (CallKind(Action.SET_MODE, (_FIRST,), follows=True), (90, 15, None)),
    "fchmod": (CallKind(Action.SET_MODE, (_BY_DESCRIPTOR,)), (91, 94, 52)),
    "fchmodat": (CallKind(Action.SET_MODE, (_FIRST_AT,), follows=True), (268, 306, 53)),
    "fchmodat2": (CallKind(Action.SET_MODE, (_FIRST_AT,), flags=3, follows=True), (452, 452, 452)),
    "setxattr": (CallKind(Action.SET_ATTRIBUTE, (_FIRST,), follows=True), (188, 226, 5)),
    "lsetxattr": (CallKind(Action.SET_ATTRIBUTE, (_FIRST,)), (189, 227, 6)),
    "fsetxattr": (CallKind(Action.SET_ATTRIBUTE, (_BY_DESCRIPTOR,)), (190, 228, 7)),
    "setxattrat": (CallKind(Action.SET_ATTRIBUTE, (_FIRST_AT,), flags=2, follows=True), (463, 463, 463)),
    "removexattr": (CallKind(Action.SET_ATTRIBUTE, (_FIRST,), follows=True), (197, 235, 14)),
    "lremovexattr": (CallKind(Action.SET_ATTRIBUTE, (_FIRST,)), (198, 236, 15)),
    "fremovexattr": (CallKind(Action.SET_ATTRIBUTE, (_BY_DESCRIPTOR,)), (199, 237, 16)),
    "removexattrat": (CallKind(Action.SET_ATTRIBUTE, (_FIRST_AT,), flags=2, follows=True), (466, 466, 466)),
    "utimensat": (CallKind(Action.SET_TIMES, (_FIRST_AT,), flags=3, follows=True), (280, 320, 88)),
    "utimes": (CallKind(Action.SET_TIMES, (_FIRST,), follows=True), (235, 271, None)),
    "utime": (CallKind(Action.SET_TIMES, (_FIRST,), follows=True), (132, 30, None)),
    "bind": (CallKind(Action.BIND, ()), (49, 361, 200)),
    "connect": (CallKind(Action.CONNECT, ()), (42, 362, 203)),
    "chroot": (CallKind(Action.CHROOT, ()), (161, 61, 51)),
}
_MACHINES = {"x86_64": (317, (_X86_64, _I386)), "aarch64": (277, (_ARM64,))}
"""Each machine has its number for seccomp(2), and the architectures whose programs it runs."""

KINDS = {
    (architecture, number): kind
    for kind, numbers in _CALLS.values()
    for architecture, number in zip((_X86_64, _I386, _ARM64), numbers, strict=True)
    if number is not None
}
WRITING_FLAGS = 0o1103
"""O_WRONLY, O_RDWR, O_CREAT and O_TRUNC."""

_IO_URING_SETUP = 425
_X32_NUMBERS = 0x40000000
_LOAD, _EQUALS, _AT_LEAST, _HAS_BITS, _ANSWER = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16

Instruction = tuple[int, int, int, int]
"""An operation, how many to skip if true and if false, and a value."""

_ALLOW: Instruction = (_ANSWER, 0, 0, 0x7FFF0000)
_NOTIFY: Instruction = (_ANSWER, 0, 0, 0x7FC00000)
_NO_SUCH_CALL: Instruction = (_ANSWER, 0, 0, 0x50000 | errno.ENOSYS)


@cache
def seccomp_filter(*, hears_connects: bool = False) -> tuple[int, bytes] | None:
    """Give the number of seccomp(2) and the filter for this machine, or None if its calls are not known."""
    if platform.machine() not in _MACHINES:
        return None
    number, architectures = _MACHINES[platform.machine()]
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT)]
    for architecture in architectures:
        tests = _tests_for(architecture, hears_connects=hears_connects)
        program += [(_EQUALS, 0, len(tests), architecture), *tests]
    program.append(_NO_SUCH_CALL)
    return number, b"".join(struct.pack("HBBI", *each) for each in program)


def _tests_for(architecture: int, *, hears_connects: bool) -> list[Instruction]:
    tests = [(_LOAD, 0, 0, _NUMBER_AT), (_AT_LEAST, 0, 1, _X32_NUMBERS), _NO_SUCH_CALL]
    # A ring writes with no further call. Programs fall back to ordinary calls without one.
    tests += [(_EQUALS, 0, 1, _IO_URING_SETUP), _NO_SUCH_CALL]
    for (its_architecture, number), kind in KINDS.items():
        if its_architecture != architecture or (kind.action is Action.CONNECT and not hears_connects):
            continue
        verdict = [_NOTIFY]
        if kind.action is Action.OPEN and kind.flags is not None:
            verdict = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * kind.flags), (_HAS_BITS, 0, 1, WRITING_FLAGS), _NOTIFY, _ALLOW]
        tests += [(_EQUALS, 0, len(verdict), number), *verdict]
    return [*tests, _ALLOW]
