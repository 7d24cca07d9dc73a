"""One writable root, a client that may patch, and checkpoints around whatever a test does to the files."""

import asyncio
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from hermesbridge import config
from hermesbridge.models import Group
from tools.access import roots
from tools.changes import checkpoints
from tools.models import Change
from tools.scanner import scanner


@pytest.fixture
def root(owner, tmp_path):
    (folder := tmp_path / "project").mkdir()
    roots.approve(str(folder), read_only=False)
    config.change({"read_only": False, "allow_patch": True})
    yield folder
    checkpoints._overdue.clear()


@pytest.fixture
def client(root, tool_caller):
    return tool_caller(Group.WORKBENCH)


@pytest.fixture
def other(client, tool_caller):
    return tool_caller(Group.WORKBENCH)


@pytest.fixture
def patch(client):
    """Replaces a line, or with no old one adds a file, and gives the change's id."""

    def patch(path, old, new, by=client):
        text = f"--- {path}\n+++ {path}\n@@\n-{old}\n+{new}\n" if old else f"--- /dev/null\n+++ {path}\n@@\n+{new}\n"
        return by("apply_patch", patch=text, create_dirs=True)["change_id"]

    return patch


@pytest.fixture
def begin(client):
    def begin(cause="command", label="make it", folder=None, by=client, **more):
        return asyncio.run(checkpoints.begin(by.client.pk, by.client.name, cause, "7", label, folder, **more))

    return begin


@pytest.fixture
def finish():
    def finish(begun, witnessed=False):
        report = asyncio.run(checkpoints.finish(begun.id))
        Change.objects.filter(token=begun.id).update(witnessed=witnessed)
        return report

    return finish


@pytest.fixture
def command(begin, finish):
    """What is done inside counts as a command's work. Afterwards the value has the fields of `ChangeReport`.

    Nobody else writes in most tests, so the change counts as witnessed unless the test says otherwise.
    """

    @contextmanager
    def command(witnessed=True, **terms):
        begun = begin(**terms)
        result = SimpleNamespace(repositories=begun.repositories)
        yield result
        vars(result).update(vars(finish(begun, witnessed)))

    return command


@pytest.fixture
def limit(monkeypatch):
    usual = scanner.limits
    return lambda **limits: monkeypatch.setattr(scanner, "limits", lambda: usual()._replace(**limits))
