"""Looking at a whole tree, running git in it, and dying in the middle of writing it."""

import os
import stat
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tools.fs import disk


def exactly(folder):
    """Give each path below a folder with its mode and bytes, or its target if it is a link."""
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (os.path.join(above, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, folder)] = (oct(mode), file.read())
            else:
                found[os.path.relpath(path, folder)] = os.readlink(path) if stat.S_ISLNK(mode) else oct(mode)
    return found


def git(folder, *words):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def repository(folder, *options):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q", "--template=", "-b", "main", *options)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First", "--allow-empty")


class Killed(BaseException):
    pass


@contextmanager
def dying_at(step):
    """Let nothing reach the disk from its Nth write on, as after a kill. The value is true if it came to that."""
    made, died = [], []

    def counted(function):
        def call(*arguments, **options):
            made.append(function)
            if len(made) >= step:
                died.append(function)
                raise Killed
            return function(*arguments, **options)

        return call

    exchange = disk._system_exchange()
    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("link", "symlink", "rename", "replace", "unlink", "rmdir", "chmod", "fsync"):
            patch.setattr(os, name, counted(getattr(os, name)))
        patch.setattr(disk, "make_folder", counted(disk.make_folder))
        patch.setattr(disk, "_system_exchange", lambda: exchange and counted(exchange))
        yield died
