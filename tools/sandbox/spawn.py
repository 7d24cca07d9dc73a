"""Starting a process: through the launcher, which limits and confines it, or on Windows directly."""

import marshal
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field

from hermesbridge.lib import descriptors
from tools.sandbox import caps, launcher
from tools.sandbox.caps import Caps
from tools.shell import environment, syntax

MAX_HELPER_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class SpawnSpec:
    words: list[str]
    """The first is the program's full path."""
    workdir: str
    environment: dict[str, str]
    tty: bool
    grants: list[tuple[str, int]] | None
    """What Landlock grants. None means no sandbox."""
    network: bool
    links: dict[str, str] = field(default_factory=dict)
    """These links are made in its private home, once it is confined."""
    copies: dict[str, str] = field(default_factory=dict)
    """And these files are copied there, each from its source."""
    bubblewrap: list[str] = field(default_factory=list)
    """This command line starts the launcher again inside the full sandbox."""
    mounted: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Each of these paths must have this device and inode inside."""
    loopback: int | None = None
    """This descriptor holds the network namespace to join."""
    caps: Caps | None = None
    """A helper of the bridge's own has none."""
    witness: tuple[int, int, bytes] | None = None
    """The descriptor of the channel to its witness, the number of seccomp(2), and the filter to install."""
    has_no_input: bool = False


def run(orders: SpawnSpec, given: bytes = b"", *, seconds: float = 20) -> tuple[bool, bytes]:
    """Run a helper of the bridge's own to its end. Give whether it succeeded, and what it printed."""
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as said, tempfile.TemporaryFile() as report:
        stdin.write(given)
        stdin.seek(0)
        with start(orders, stdin.fileno(), said.fileno(), report.fileno()) as process:
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                process.kill()
        said.seek(0)
        report.seek(0)
        return process.returncode == 0 and report.read(2) in (b"", b"0 "), said.read(MAX_HELPER_BYTES)


def start(orders: SpawnSpec, stdin: int, stdout: int, report: int | None = None) -> subprocess.Popen[bytes]:
    """Start the process. A full sandbox ends when the thread that started it does."""
    if sys.platform == "win32":
        return subprocess.Popen(
            syntax.for_windows(orders.words, environment.shell()),
            cwd=orders.workdir,
            env=orders.environment | {"NoDefaultCurrentDirectoryInExePath": "1"},
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            creationflags=subprocess.CREATE_NO_WINDOW
            | subprocess.CREATE_NEW_PROCESS_GROUP
            | subprocess.BELOW_NORMAL_PRIORITY_CLASS,
        )
    with tempfile.TemporaryFile() as file:
        marshal.dump(vars(orders) | _limits(orders) | {"report": report}, file)
        file.flush()
        passed = [file.fileno(), orders.loopback, report if orders.bubblewrap else None]
        if orders.witness:
            passed.append(orders.witness[0])
        return subprocess.Popen(
            [sys.executable, "-I", "-S", launcher.__file__, str(file.fileno())],
            cwd=orders.workdir,
            env=os.environ | orders.environment,
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            pass_fds=[descriptor for descriptor in passed if descriptor is not None],
            start_new_session=True,
        )


def _limits(orders: SpawnSpec) -> dict[str, object]:
    """Give the launcher's part in the caps. In the full sandbox, the kernel counts a command's processes apart."""
    cap = orders.caps.processes if orders.caps else None
    return {
        "caps": {"niceness": caps.NICENESS, "processes": cap} if cap else None,
        "file_limit": descriptors.inherited,
        "process_limit": caps.users_process_limit(None if orders.bubblewrap else cap),
    }
