"""Seals are read-only mounts on the paths that a witness refuses, since a program could swap a path after it is read.

They wait for a command's first write, so that one which only reads pays nothing for them.
"""

import marshal
import select
import subprocess
from typing import NamedTuple

from tools.witness.listener import Listener
from tools.witness.sandbox_view import SandboxView

MAX_SEALS = 2000
"""Most repositories need two."""


class Seals(NamedTuple):
    paths: list[str]
    mounter: list[str]
    """The words that start `tools.sandbox.mounter`."""

    def put_on(self, view: SandboxView, listener: Listener) -> None:
        """Mount those that the command could write. If that fails, the mounter says why in the server's log."""
        inodes = {path: view.inode_if_writable(path) for path in self.paths}
        orders = [(path, path, inode) for path, inode in inodes.items() if inode]
        if not orders:
            return
        words = [*self.mounter, "masks", view.namespace()]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as mounting:
            assert mounting.stdin and mounting.stdout
            with mounting.stdin:
                mounting.stdin.write(marshal.dumps(orders[:MAX_SEALS]))
            while mounting.stdout not in select.select([mounting.stdout, listener.descriptor], [], [])[0]:
                listener.receive_all()
