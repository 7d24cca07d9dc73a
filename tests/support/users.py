"""Running a program as an ordinary user, when the tests run as root."""

import sys
from pathlib import Path

from tests.support.processes import CHECKOUT

ORDINARY = 65534


def as_an_ordinary_user():
    """Python and the checkout may lie in root's home, so they are shown, read-only, in place of what holds them."""
    needed = sorted({Path(path).resolve() for path in (CHECKOUT, sys.prefix, sys.base_prefix)})
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 1}
    words = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent"]
    for folder in sorted(closed):
        words += ["--tmpfs", folder]
    for path in needed:
        for above in reversed(path.parents):
            words += ["--dir", above]
        words += ["--ro-bind", path, path]
    return [*words, "setpriv", f"--reuid={ORDINARY}", f"--regid={ORDINARY}", "--clear-groups"]
