import pytest

from tests.support.workers import Agents


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def agents(bridge):
    agents = Agents(bridge.client("--allow", "workbench,workers,delegate"))
    yield agents
    for worker in agents("status").json["workers"]:
        agents("finish", worker["worker_id"], kill=True)
