"""The read-only tools, called through the gate in this process."""

import pytest

from hermesbridge.models import Group
from tests.support.files import put
from tools.access import roots


@pytest.fixture
def reader(tool_caller):
    return tool_caller(Group.WORKBENCH)


@pytest.fixture
def project(tmp_path, reader):
    folder = tmp_path / "project"
    folder.mkdir()
    roots.approve(str(folder), read_only=False)
    return folder


@pytest.fixture
def write(project):
    return lambda name, content="secret\n": put(project / name, content)
