import pytest

from hermesbridge import config
from tests.support.admin_in_process import LocalAdmin


@pytest.fixture
def admin(owner, client, dead_url):
    config.change({"hermes_a2a_url": dead_url, "port": dead_url.rpartition(":")[2]})
    return LocalAdmin(client)


@pytest.fixture
def folder(owner):
    def make(name):
        (path := owner.folder / name).mkdir(parents=True)
        return path

    return make
