"""This script becomes a command on POSIX: it takes its terminal, limits and confines itself, then executes the command.

It runs as a script under `python -I -S`, because a threaded server cannot safely do this between fork and exec.
So it imports nothing of the bridge, and little else. Its one argument is a descriptor that holds its orders.
In the full sandbox it runs twice: outside, where it becomes bubblewrap, and again as the first process inside.
"""

import ctypes
import errno
import marshal
import os
import stat
import struct
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would slow the start of every command.
if TYPE_CHECKING:
    import signal
    from typing import Any
else:
    import _signal as signal  # The usual module only adds enums, which would add a quarter to the time of a start.

# Landlock's rights, from <linux/landlock.h>.
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, MAKE_CHAR, MAKE_BLOCK = 1, 2, 4, 8, 1 << 6, 1 << 11
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
EVERY_RIGHT = (1 << 17) - 1

READ = EXECUTE | READ_FILE | READ_DIR
WRITE = EVERY_RIGHT & ~(MAKE_CHAR | MAKE_BLOCK | IOCTL_DEV)
DEVICE = READ_FILE | WRITE_FILE | TRUNCATE | IOCTL_DEV

SECCOMP_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
"""Each machine has its audit architecture and its number for socket(2)."""

_OF_A_FILE = EXECUTE | DEVICE | RESOLVE_UNIX
_SINCE_VERSION = {REFER: 2, TRUNCATE: 3, IOCTL_DEV: 5, RESOLVE_UNIX: 9}
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
_SET_SECCOMP, _SET_NO_NEW_PRIVS = 22, 38
_GET_OWNING_USER_NAMESPACE = 0xB701
_SET_MODE_FILTER = 1
_LISTENER_FLAGS = (8 | 32 | 64, 8 | 32, 8)
"""8 gives a listener. 32 (Linux 5.19) keeps signals from a call that it has received, and 64 (7.4) from any other."""
_LINGER_SECONDS = 0.2

_loaded: list[ctypes.CDLL] = []


def landlock_version() -> int:
    """Give the kernel's version of Landlock, which is 0 where there is none."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    except OSError:
        return 0


def _libc() -> ctypes.CDLL:
    if not _loaded:  # Loading takes ten times as long as a call.
        _loaded.append(ctypes.CDLL(None, use_errno=True))
    return _loaded[0]


def call(function: str, *arguments: int | bytes | None) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc(), function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _confine(grants: list[tuple[str, int]], network: bool) -> None:
    version = landlock_version()
    handled = EVERY_RIGHT - sum(right for right, since in _SINCE_VERSION.items() if version < since)
    tcp = 0b11 if version >= 4 and not network else 0
    signals_and_abstract_sockets = 0b11 if version >= 6 else 0
    attributes = struct.pack("QQQ", handled, tcp, signals_and_abstract_sockets)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in grants:
        _grant(ruleset, path, rights & handled)
    if os.isatty(1):  # Its terminal lies outside the sandbox's /dev, and /dev/stderr leads there.
        call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", DEVICE & handled, 1), 0)
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    if os.geteuid() == 0:
        _drop_capabilities()
    if not network and os.uname().machine in SECCOMP_MACHINES:
        _refuse_sockets(*SECCOMP_MACHINES[os.uname().machine])


def _grant(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return
    try:
        # The path held no link when it was checked. One put there since must open nothing.
        if os.readlink(f"/proc/self/fd/{descriptor}") == path:
            rights &= EVERY_RIGHT if stat.S_ISDIR(os.fstat(descriptor).st_mode) else _OF_A_FILE
            if rights:
                call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _drop_capabilities() -> None:
    """Root keeps its rights over files. With the others it could read the server's environment, Landlock or not."""
    header, sets = struct.pack("Ii", 0x20080522, 0), ctypes.create_string_buffer(24)
    _libc().capget(header, sets)
    kept = struct.unpack("6I", sets.raw)[1] & 0b11011
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _refuse_sockets(architecture: int, socket_call: int) -> None:
    """Install a seccomp filter that leaves only Unix and netlink sockets: Landlock knows only TCP on most kernels."""
    load, equals, at_least, answer = 0x20, 0x15, 0x35, 0x06
    program = [  # Each is an operation, how many to skip if true and if false, and a value.
        (load, 0, 0, 4),
        (equals, 0, 7, architecture),
        (load, 0, 0, 0),
        (at_least, 5, 0, 0x40000000),  # The x32 numbering of the same calls.
        (equals, 4, 0, _IO_URING_SETUP),  # It can open sockets without socket(2).
        (equals, 0, 4, socket_call),
        (load, 0, 0, 16),
        (equals, 2, 0, 1),  # AF_UNIX
        (equals, 1, 0, 16),  # AF_NETLINK
        (answer, 0, 0, 0x50000 | errno.EACCES),
        (answer, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


def _submit_to_the_witness(channel: int, seccomp: int, program: bytes) -> None:
    """Install the filter that makes each write wait, and send the witness its listener and the root of this sandbox."""
    import _socket

    code = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    for flags in _LISTENER_FLAGS:
        try:
            listener = call("syscall", seccomp, _SET_MODE_FILTER, flags, described)
            break
        except OSError as error:
            if error.errno != errno.EINVAL or flags == _LISTENER_FLAGS[-1]:
                raise
    root, witness = os.open("/", os.O_PATH), _socket.socket(fileno=channel)
    witness.sendmsg([b"w"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("ii", listener, root))])
    witness.close()
    os.close(listener)  # With a spare, a call would wait for ever once the witness had died.
    os.close(root)


def _link(links: dict[str, str]) -> None:
    """Put links into the private home, where an empty target removes one. It is confined by now."""
    for path, target in links.items():
        try:
            if os.path.islink(path) and os.readlink(path) == target:
                continue
            if os.path.islink(path) or (target and os.path.isfile(path)):
                os.unlink(path)
            if target:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.symlink(target, path)
        except OSError:
            continue  # An earlier command made a folder there, or another is making the same link.


def _copy(copies: dict[str, str]) -> None:
    """Put copies into the private home, unless it has later ones. It is confined by now."""
    for path, source in copies.items():
        try:
            if os.path.exists(path) and os.path.getmtime(path) >= os.path.getmtime(source):
                continue
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(source, "rb") as reading, open(f"{path}.new", "wb") as writing:
                writing.write(reading.read())
            os.replace(f"{path}.new", path)
        except OSError:
            continue


def join(namespace: int) -> None:
    """Enter a namespace, and first the user namespace that owns it."""
    import fcntl

    owner = fcntl.ioctl(namespace, _GET_OWNING_USER_NAMESPACE)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        call("setns", owner, 0)
    call("setns", namespace, 0)
    os.close(owner)
    os.close(namespace)


def _check_mounts(expected: dict[str, tuple[int, int]]) -> None:
    # A running command may have swapped a folder for a link while bubblewrap was mounting it.
    for path, identity in expected.items():
        found = os.lstat(path)
        if (found.st_dev, found.st_ino) != identity:
            raise OSError(errno.ESTALE, f"{path} changed just now, so try again")


def _see_out(command: int, report: int) -> None:
    """Reap processes until the command ends. Report its exit code, and whether it left any running."""
    ended = os.wait()
    while ended[0] != command:
        ended = os.wait()
    deadline, left_some = time.monotonic() + _LINGER_SECONDS, True
    try:
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)
    except ChildProcessError:
        left_some = False
    os.write(report, f"{os.waitstatus_to_exitcode(ended[1])} {left_some:d}".encode())
    os._exit(0)


def _limit_processes(most: int) -> None:
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if soft != resource.RLIM_INFINITY:
        most = min(most, soft)
    resource.setrlimit(resource.RLIMIT_NPROC, (most, most))


def _step_back(niceness: int) -> None:
    """Yield the processor to the owner's programs, and be the first that the kernel ends for want of memory."""
    os.nice(niceness)
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")
    except OSError:
        return  # Only Linux has it.


def _enter(orders: "dict[str, Any]") -> None:
    """Take the terminal and the network, and become bubblewrap if the orders have it."""
    import fcntl
    import termios

    # A user namespace keeps the limit of whoever made it, for all of the user's processes together.
    if orders["process_limit"]:
        _limit_processes(orders["process_limit"])
    if orders["caps"]:
        _step_back(orders["caps"]["niceness"])
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    if orders["loopback"] is not None:
        join(orders["loopback"])
    if words := orders["bubblewrap"]:
        # These would end bubblewrap, and with it the command before it could clean up.
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        # The command could read any other variable from its first process.
        kept = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        os.execve(words[0], [*words, sys.argv[1], "inside"], kept)


def main() -> None:
    descriptor, inside = int(sys.argv[1]), len(sys.argv) > 2
    orders = marshal.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    step = "confined"
    try:
        if inside:
            _check_mounts(orders["mounted"])
            if command := os.fork():
                if orders["witness"]:
                    os.close(orders["witness"][0])
                _see_out(command, orders["report"])
            os.close(orders["report"])
            if orders["caps"]:
                _limit_processes(orders["caps"]["processes"])
        else:
            _enter(orders)
        os.close(descriptor)
        # Python ignores the first two, and a server started in the background may have inherited the rest as ignored.
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        if orders["has_no_input"]:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if orders["grants"] is not None:
            _confine(orders["grants"], orders["network"] or inside)
            _link(orders["links"])
            _copy(orders["copies"])
        if orders["witness"]:
            _submit_to_the_witness(*orders["witness"])
        step = "started"
        if orders["file_limit"]:
            import resource

            resource.setrlimit(resource.RLIMIT_NOFILE, orders["file_limit"])
        os.execve(orders["words"][0], orders["words"], orders["environment"])
    except OSError as error:
        sys.stderr.write(f"{orders['words'][0]} could not be {step}: {error.strerror}\n")
        sys.exit(126)


if __name__ == "__main__":
    main()
