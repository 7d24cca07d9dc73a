"""Bubblewrap is started one way for root and another for an ordinary user, so these tests run again as the other."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import CHECKOUT, clean_environment
from tests.support.users import ORDINARY, as_an_ordinary_user


@pytest.mark.slow
@pytest.mark.new_interpreter
@pytest.mark.timeout(600)
@pytest.mark.needs("landlock", "bwrap", "setpriv", "unshare", "curl", "npm")
def test_the_sandbox_holds_for_root_and_for_an_ordinary_user():
    other = as_an_ordinary_user() if os.geteuid() == 0 else ["unshare", "--map-root-user", "--mount"]
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("files", "git", "network")]
    resealing = "test_a_file_that_the_owner_replaces_is_sealed_again_with_the_hooks_that_it_names"
    tests.append(f"{Path(__file__).with_name('test_owners_git.py')}::{resealing}")
    tests.append(Path(__file__).parents[1] / "access" / "test_new_secrets.py")
    tests.append(CHECKOUT / "tests/tools/sandbox/test_caps.py")
    tests += [CHECKOUT / f"tests/tools/witness/test_{name}.py" for name in ("nothing_is_lost", "drafts")]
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
