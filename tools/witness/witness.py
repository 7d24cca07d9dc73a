"""The server's side of one command's witness."""

import atexit
import errno
import json
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from hermesbridge.storage import data_folder
from tools.witness import calls, testimony
from tools.witness.testimony import Testimony

logger = logging.getLogger(__name__)


class Witness:
    """Its methods block, and any thread may call them."""

    def __init__(self, token: str, home: Path | None = None) -> None:
        """`token` names the command's checkpoint, and its testimony in `home`, which is by default the data folder."""
        self.token = token
        self._home = home or data_folder.folder()
        self._testimony = Testimony(testimony.folder_of(self._home, token))
        self._refused: list[str] = []
        self._synced: dict[str, int] = {}
        self._control: socket.socket | None = None
        self._launchers_end: socket.socket | None = None
        self._lock = threading.RLock()

    def start(
        self,
        places: dict[str, str | None],
        *,
        room: int,
        hides_secrets: bool,
        may_ask: bool,
        roots: Sequence[str] = (),
        holders: Sequence[str] = (),
        mounter: Sequence[str] = (),
        connects: socket.socket | None = None,
    ) -> tuple[int, int, bytes]:
        """Start its process. Give what the launcher needs: a channel to it, the number of seccomp(2), and the filter.

        `places` is as `Coverage` takes it, and `room` is how many bytes it may save. `roots` are all that the owner has
        approved, `holders` are as `AutorunPaths` takes them, and `mounter` starts what mounts its seals and drafts.
        On `connects` it tells of the command's connects to this machine's ports.
        """
        seccomp = calls.seccomp_filter(hears_connects=connects is not None)
        if seccomp is None:
            raise OSError(errno.ENOSYS, "The calls of this kind of processor are not known")
        self._control, its_control = socket.socketpair()
        self._launchers_end, its_end = socket.socketpair()
        with its_control, its_end:
            _fork_for([each.fileno() for each in (its_control, its_end, connects) if each])
        orders = {"folder": str(self._testimony.folder), "places": places, "room": room, "refused": self._refused}
        orders |= {"home": str(self._home), "roots": roots, "holders": holders, "mounter": mounter}
        answer = self._tell(orders | {"hides_secrets": hides_secrets, "may_ask": may_ask})
        if answer != 0:
            raise OSError(answer or errno.EAGAIN, os.strerror(answer or errno.EAGAIN))
        return self._launchers_end.fileno(), *seccomp

    def let_go_of_the_launcher(self) -> None:
        """Close the server's copy of the launcher's channel, so that the witness learns if that never speaks."""
        if self._launchers_end:
            self._launchers_end.close()

    def testimony(self) -> Testimony:
        with self._lock:
            return self._testimony.catch_up()

    def written(self) -> set[str]:
        """Give the real paths that the command has changed, or may be changing."""
        with self._lock:
            return self.testimony().written()

    @property
    def calls(self) -> int:
        """Count the command's calls that could write."""
        return self.testimony().calls

    def refuse(self, paths: Iterable[str]) -> None:
        """Make each write at or below these paths fail, and each rename or removal of a folder above them.

        Those that are refused before its start are also mounted read-only, as `Seals` says.
        """
        paths = list(paths)
        self._refused += paths
        self._tell({"refuse": paths})

    def answer(self, *, may_lose: bool) -> None:
        """Say what becomes of the calls whose work does not fit in its room, now and from now on."""
        self._tell({"may_lose": may_lose})

    def go_on_with_drafts(self, refused: Iterable[str] = ()) -> bool:
        """Withdraw these paths' drafts for good, and copy down those that are known by now. False if it has gone."""
        return self._tell({"withdraw": list(refused)}) is not None

    def forget(self, paths: Iterable[str]) -> None:
        """Leave what the command has done to these paths so far out of its change."""
        paths = list(paths)
        with self._lock:
            if paths and self._tell({"forget": paths}) is None:
                self._testimony.forget(paths)

    def sync(self) -> None:
        """Bring what it has saved so far through to the disk, so that a loss of power cannot take the only copy."""
        try:
            for file in self._testimony.folder.iterdir():
                size = file.stat().st_size
                if self._synced.get(file.name) != size:
                    with file.open("rb") as saved:
                        os.fsync(saved.fileno())
                    self._synced[file.name] = size
        except FileNotFoundError:  # The witness has just dropped a file. The next time takes the rest.
            return
        except OSError as error:
            logger.warning("What a witness has saved could not be synced: %s", error)

    def has_gone(self) -> bool:
        """Tell whether its process has ended."""
        if not self._control or not self._lock.acquire(blocking=False):
            return False
        try:
            return not self._control.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            return True
        finally:
            self._lock.release()

    def close(self) -> None:
        """Wait until the testimony is finished, once the command has ended or will never start."""
        with self._lock:
            self.let_go_of_the_launcher()
            if self._control:
                self._control.close()
                self._control = None
            self._testimony.catch_up(to_its_end=True)

    def _tell(self, message: dict[str, object]) -> int | None:
        """Send a message, and give the number of the error that it met, or None if no process is there to hear it."""
        with self._lock:
            if not self._control:
                return None
            try:
                self._control.sendall(json.dumps(message).encode("ascii") + b"\n")
                return int(self._control.recv(20))
            except (OSError, ValueError):
                return None


_parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None
_starting = threading.Lock()


def _fork_for(descriptors: list[int]) -> None:
    """Have a witness forked. The process that does so is started on first use, and ends when the server does."""
    global _parent
    with _starting:
        if _parent and _parent[0].poll() is not None:
            _stop_parent()
        if _parent is None:
            _parent = _start_parent()
        socket.send_fds(_parent[1], [b"w"], descriptors)


@atexit.register
def _stop_parent() -> None:
    """The witnesses that it has forked go on."""
    global _parent
    if _parent:
        (process, channel), _parent = _parent, None
        channel.close()
        process.kill()
        process.wait()


def _start_parent() -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, its = socket.socketpair()
    code = "import sys; sys.path[:] = sys.argv[1:]; from tools.witness.main import main; main()"
    with its:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", code, str(Path(__file__).parents[2]), *filter(None, sys.path)],
            stdin=its.fileno(),
            stdout=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
    return process, ours
