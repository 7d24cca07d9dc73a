"""The tools that change files, called through the gate in this process."""

import pytest

from tests.support.files import put
from tools.access import roots


@pytest.fixture
def project(tmp_path, writer):
    (folder := tmp_path / "project").mkdir()
    roots.approve(str(folder), read_only=False)
    return folder


@pytest.fixture
def write(project):
    return lambda name, content="text\n": put(project / name, content)
