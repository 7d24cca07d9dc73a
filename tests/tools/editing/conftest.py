"""The tools that change files, called through the gate in this process."""

import pytest

from hermesbridge import config
from hermesbridge.models import Group
from tests.support.files import put
from tools.access import roots


@pytest.fixture
def writer(tool_caller):
    config.change({"read_only": "false", "allow_patch": "true"})
    return tool_caller(Group.WORKBENCH)


@pytest.fixture
def project(tmp_path, writer):
    (folder := tmp_path / "project").mkdir()
    roots.approve(str(folder), read_only=False)
    return folder


@pytest.fixture
def write(project):
    return lambda name, content="text\n": put(project / name, content)
