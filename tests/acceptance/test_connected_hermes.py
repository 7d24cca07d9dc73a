"""Real Hermes calls a tool after nothing but `connect hermes`."""

import json

import pytest
from dotenv import dotenv_values

from tests.support.bridge import Bridge, Client
from tests.support.files import put
from tests.support.hermes import Hermes, since
from tests.support.model import call, script

pytestmark = pytest.mark.slow


@pytest.fixture
def hermes(tmp_path, model):
    """It multiplexes, as a lead profile and Molecule need. Such a gateway is the stricter about its servers."""
    hermes = Hermes(tmp_path, model, plugins={"enabled": ["chatbridge"]}, gateway={"multiplex_profiles": True})
    (hermes.home / ".env").write_text(f"# Mine.\nAPI_SERVER_PORT={hermes.port}\n", encoding="utf-8")
    old = hermes.home / "plugins" / "chatbridge"
    old.mkdir(parents=True)
    (old / "plugin.yaml").write_text("name: chatbridge\nkind: standalone\n", encoding="utf-8")
    (old / "__init__.py").write_text(
        f"def register(ctx):\n    open({str(tmp_path / 'old-plugin-ran')!r}, 'w').close()\n", encoding="utf-8"
    )
    yield hermes
    hermes.kill()


@pytest.fixture
def bridge(tmp_path, template, hermes):
    bridge = Bridge(tmp_path / "bridge", template, hermes.home)
    bridge.configure(hermes_bin=str(hermes.binary))
    yield bridge
    bridge.close()


def test_hermes_reads_a_file_and_rollback_restores_its_home(tmp_path, bridge, hermes, model):
    project = tmp_path / "project"
    project.mkdir()
    (project / "hello.txt").write_text("Hello, Hermes.\n", encoding="utf-8")
    bridge.run("root", "add", project)
    before = {file: file.read_bytes() for file in hermes.home.rglob("*") if file.is_file()}
    said = bridge.run("connect", "hermes").stdout
    assert dotenv_values(hermes.home / ".env")["API_SERVER_KEY"] not in said

    hermes.start()  # While the bridge is down: the gateway's relay has to start it.
    bridge.url = json.loads(bridge.run("status", "--json").stdout)["url"]
    hermes.key = dotenv_values(hermes.home / ".env")["API_SERVER_KEY"]
    prompt = script(call("mcp__chatbridge__read", paths=["hello.txt"]))
    hermes.start_run(prompt)
    assert "Hello, Hermes." in model.wait_for(prompt, 1).results[0]
    assert not (tmp_path / "old-plugin-ran").exists()
    checks = bridge.doctor()
    assert [check for check in checks.values() if check["status"] == "fail"] == []
    passed = {name for name, check in checks.items() if check["status"] == "ok"}
    assert {"port", "mcp_handshake", "hermes", "registration:hermes", "hermes_tools"} <= passed

    hermes.kill()
    bridge.run("rollback", "--apply")
    assert {file: file.read_bytes() for file in before} == before
    assert [folder.name for folder in (hermes.home / "plugins").iterdir()] == ["chatbridge"]
    assert (hermes.home / "state.db").exists()


def test_doctor_catches_a_gateway_that_started_while_the_bridge_was_stopped(bridge, hermes):
    bridge.run("connect", "hermes")
    bridge.run("stop")
    hermes.start()
    missed = bridge.doctor()["hermes_tools"]
    assert missed["status"] == ("warn" if since("0.22") else "fail")
    assert "hermes gateway restart" in missed["fix"]


def test_hermes_reads_a_file_by_url_and_sees_what_each_tool_is_for(tmp_path, bridge, hermes, model):
    project = put(tmp_path / "project" / "hello.txt", "Hello by URL.\n").parent
    bridge.add_root(project)
    bridge.configure(read_only=False, allow_patch=True, allow_exec=True, allow_save=True, agents_enabled=True)
    bridge.start().run("connect", "hermes", "--http")
    hermes.start()
    prompt = script(call("mcp__chatbridge__read", paths=["hello.txt"]))
    hermes.key = dotenv_values(hermes.home / ".env")["API_SERVER_KEY"]
    hermes.start_run(prompt)
    assert "Hello by URL." in model.wait_for(prompt, 1).results[0]
    listed = [line for line in model.wait_for(prompt).catalog.splitlines() if "mcp__chatbridge__" in line]
    own = [line for line in listed if line.split("__")[2].partition(":")[0] in Client(bridge, "hermes").tools()]
    assert (bool(own), [line for line in own if not line.endswith(".")]) == (since("0.20"), [])
    checks = bridge.doctor()
    assert [checks[name]["status"] for name in ("registration:hermes", "hermes_tools")] == ["ok", "ok"]
