"""Bubblewrap is started one way for root and another for an ordinary user, so these tests run again as the other."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import CHECKOUT, clean_environment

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


@pytest.mark.slow
@pytest.mark.new_interpreter
@pytest.mark.timeout(600)
@pytest.mark.needs("landlock", "bwrap", "setpriv", "unshare", "curl", "npm")
def test_the_sandbox_holds_for_root_and_for_an_ordinary_user():
    other = as_an_ordinary_user() if os.geteuid() == 0 else ["unshare", "--map-root-user", "--mount"]
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("files", "git", "network")]
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            os.chown(folder, ORDINARY, ORDINARY)
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", f"{folder}/tests"]
        done = subprocess.run(
            [*other, sys.executable, "-m", "pytest", *options, *tests],
            cwd=CHECKOUT,
            env=clean_environment(Path(folder), CI=1),
            capture_output=True,
            encoding="utf-8",
        )
    assert done.returncode == 0, done.stdout + done.stderr
