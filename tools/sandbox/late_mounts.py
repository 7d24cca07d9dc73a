"""Mounts that are added to a sandbox while its command runs: a mask on a new secret, or a seal on git's controls."""

import marshal
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tools.sandbox import mounts

MOUNT_SECONDS = 10
_CODE = "import sys; sys.path.append(sys.argv[1]); from tools.sandbox.mounter import main; main()"
MOUNTER = [sys.executable, "-I", "-S", "-c", _CODE, str(Path(__file__).parents[2])]


def first_process(bubblewrap_id: int) -> psutil.Process | None:
    """Find the first process of a sandbox, once its file system is set up."""
    with suppress(psutil.Error):
        for process in psutil.Process(bubblewrap_id).children():
            if os.path.isdir(f"/proc/{process.pid}/root{mounts.SETTINGS}"):
                return process
    return None


def is_writable(inside: psutil.Process, path: str) -> bool:
    """Tell whether a sandbox has this path on a mount that it can write."""
    try:
        return not os.statvfs(f"/proc/{inside.pid}/root{path}").f_flag & os.ST_RDONLY
    except OSError:
        return False


def put_on(inside: psutil.Process, orders: list[tuple[str, str, int]]) -> None:
    """Mount each source read-only on its path, if that still has its inode. Both are as the sandbox sees them.

    It raises OSError if that fails while the sandbox is still there.
    """
    words = [*MOUNTER, "masks", f"/proc/{inside.pid}/ns/mnt"]
    try:
        subprocess.run(words, input=marshal.dumps(orders), capture_output=True, timeout=MOUNT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        with suppress(psutil.NoSuchProcess):
            if inside.is_running() and inside.status() != psutil.STATUS_ZOMBIE:
                raise OSError(getattr(error, "stderr", error)) from None
