"""The witness's side of the mounter, which puts each draft on its path in the sandbox, and takes it off again."""

import errno
import marshal
import os
import subprocess
from contextlib import suppress

from tools.witness.sandbox_view import SandboxView


class DraftMounts:
    """Its process is started on first use, and keeps the sandbox's files in view until `close`."""

    def __init__(self, view: SandboxView, mounter: list[str]) -> None:
        self._view, self._mounter = view, mounter
        self._process: subprocess.Popen[bytes] | None = None

    def mount(self, source: str, path: str) -> int:
        """Show a file or link at another's path too. Give a descriptor of it there, which reads it if it is a file."""
        inode = os.lstat(source).st_ino
        self._order(path, os.lstat(path).st_ino, source, inode)
        try:
            descriptor = self._view.open(path, os.O_PATH if os.path.islink(source) else os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            self._order(path, inode)
            raise
        if os.fstat(descriptor).st_ino != inode:  # Someone has replaced the path just now.
            os.close(descriptor)
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return descriptor

    def unmount(self, path: str, descriptor: int) -> None:
        with suppress(FileNotFoundError):  # Linux takes a mount off by itself when its path is removed or replaced.
            self._order(path, os.fstat(descriptor).st_ino)

    def _order(self, *order: str | int) -> None:
        if self._process is None:
            words = [*self._mounter, "drafts", self._view.namespace()]
            self._process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(marshal.dumps(order))
        [number] = self._process.stdout.read(1) or [errno.EIO]
        if number:
            raise OSError(number, os.strerror(number))

    def close(self) -> None:
        if self._process:
            self._process.communicate()
