"""Sorts the tests into tiers by what they need, and skips those whose needs this machine does not meet.

`fast` tests run in pytest's own process. `slow` ones are for CI. The rest start processes, or draw many pages.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.bridge import Bridge
from tests.support.hermes import bundles_honcho, since
from tools.sandbox import launcher

_SLOW = ("fuzz", "soak", "releases")
_LONGEST = ("test_faults.py", "test_identity.py")
_NOT_FAST = ("heavy", "hermes", "needs", "new_interpreter", "slow")
_HEAVY_FIXTURES = {"template", "model", "begin", "admin"}
"""They are behind a real server, real Hermes, the checkpoints' scanner, and the forms of the admin."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "model" in item.fixturenames:
            item.add_marker("hermes")
        if item.path.relative_to(Path(__file__).parent).parts[0] in _SLOW:
            item.add_marker("slow")
            item.add_marker("new_interpreter")
        marked = any(item.get_closest_marker(name) for name in _NOT_FAST)
        if not marked and not _HEAVY_FIXTURES & set(item.fixturenames):
            item.add_marker("fast")
    # The longest files go first, so that no worker is left with one at the end.
    with_hermes = {item.path for item in items if item.get_closest_marker("hermes")}
    items.sort(key=lambda item: (item.path.name not in _LONGEST, item.path not in with_hermes))


@pytest.hookimpl(trylast=True, specname="pytest_collection_modifyitems")
def pytest_leave_out_tests_for_another_hermes(config, items):
    """This runs after `-m`, so that the fast tier never asks Hermes for its version."""
    others = [item for item in items if not _is_for_this_hermes(item)]
    items[:] = [item for item in items if item not in others]
    config.hook.pytest_deselected(items=others)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    Bridge.forks = not item.get_closest_marker("new_interpreter")
    for need in (need for mark in item.iter_markers("needs") for need in mark.args):
        if not (launcher.landlock_version() if need == "landlock" else shutil.which(need)):
            pytest.skip(f"This machine lacks {need}.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure. {report.longrepr}"
    return report


def _is_for_this_hermes(item):
    wanted = {key: value for mark in item.iter_markers("hermes") for key, value in mark.kwargs.items()}
    too_old, too_new = "since" in wanted and not since(wanted["since"]), "before" in wanted and since(wanted["before"])
    return not (too_old or too_new or (item.get_closest_marker("honcho") and not bundles_honcho()))
