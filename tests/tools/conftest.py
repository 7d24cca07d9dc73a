"""Two ways to call the workbench: `reader` and `writer` in this process, and `client` on one server with writing on."""

import os
import sys

import pytest
import trustme

from hermesbridge import config
from hermesbridge.models import Group
from tests.support.bridge import Bridge
from tests.support.files import put
from tools.access import roots


@pytest.fixture(scope="session")
def top(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def server(tmp_path_factory, template, top, authority):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), template)
    authority.cert_pem.write_to_path(bridge.folder / "ca.pem")
    bridge.env |= {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "SHELL": "/bin/true",
        "SSL_CERT_FILE": str(bridge.folder / "ca.pem"),
        "OPENAI_API_KEY": "dummy-secret",
        "INNOCENT_NAME": "dummy-secret",
    }
    bridge.configure(read_only=False, allow_patch=True, allow_exec=True, allow_save=True, download_hosts="localhost")
    bridge.start().add_root(top)
    yield bridge
    bridge.close()


@pytest.fixture(scope="session")
def client(server):
    return server.client(name="writer")


@pytest.fixture(scope="session")
def other(server):
    return server.client(name="other")


@pytest.fixture
def folder(top):
    (folder := top / f"t{os.urandom(4).hex()}").mkdir()
    return folder


@pytest.fixture
def add_root(server):
    """Further roots, for one test."""

    def add(path, **terms):
        path.mkdir(parents=True, exist_ok=True)
        return server.add_root(path, **terms)

    yield add
    server.sql("DELETE FROM tools_rule WHERE root_id > 1")
    server.sql("DELETE FROM tools_root WHERE id > 1")


@pytest.fixture
def allow(server):
    """Rules, for one test."""
    yield server.add_rule
    server.sql("DELETE FROM tools_rule")


@pytest.fixture
def run(client, folder):
    def run(cmd, **more):
        return client.call("exec_command", **{"cmd": cmd, "workdir": str(folder), "yield_time_ms": 30_000} | more).json

    return run


@pytest.fixture
def python(run, allow, folder):
    """Run a script in the sandbox."""
    allow("python")

    def python(source, **more):
        (folder / "script.py").write_text(source, encoding="utf-8")
        return run("python -S script.py", **more)

    return python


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


@pytest.fixture
def writer(tool_caller):
    config.change({"read_only": "false", "allow_patch": "true"})
    return tool_caller(Group.WORKBENCH)
