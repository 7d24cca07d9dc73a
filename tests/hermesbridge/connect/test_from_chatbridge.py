"""Moving from ChatBridge widens nothing, and leaves no false alarm."""

import json

import pytest

from hermesbridge import config, doctor
from hermesbridge.auth import clients
from hermesbridge.formats import config_file
from tests.support.model import call, script
from tests.support.processes import free_port
from tests.support.workers import Agents

TOKEN = "old-secret-0123456789abcdef"


@pytest.fixture
def old(owner, dead_url):
    """ChatBridge's settings, with edits turned on, and its token. `url` is where it listened."""
    config.change({"hermes_a2a_url": dead_url, "hermes_api_url": dead_url})
    port = dead_url.rpartition(":")[2]
    (project := owner.folder / "project").mkdir()
    owner.write(owner.hermes / "chatbridge.token", TOKEN + "\n")
    owner.url = f"http://127.0.0.1:{port}/{TOKEN}/mcp"
    settings = f"approved_roots: {project}\nport: {port}\nread_only: false\nallow_patch: true\n"
    return owner.write(owner.hermes / "chatbridge.yaml", settings)


def register(owner, name, **more):
    """Write the entry that `hermes mcp add NAME --url URL` does."""
    return owner.write(owner.hermes / "config.yaml", {"mcp_servers": {name: {"url": owner.url, **more}}})


def servers(file):
    return config_file.load(file.name, file.read_bytes())["mcp_servers"]


@pytest.mark.parametrize("name", ["chatbridge", "my-tools"])
@pytest.mark.parametrize("imported", [True, False])
def test_a_hermes_that_was_limited_to_reading_stays_so(owner, old, name, imported):
    file = register(owner, name, tools={"include": ["read", "find"]})
    before = file.read_bytes()
    if imported:
        owner.run("import_config", old)
    for _ in range(2):
        owner.run("connect", "hermes")
        [entry] = [each for each in servers(file).values() if each.get("enabled", True)]
        assert ("command" in entry, entry["tools"]) == (True, {"include": ["read", "find"]})
    owner.run("rollback", "--apply")
    assert file.read_bytes() == before


def test_excluding_patches_excludes_the_newer_ways_to_write(owner, old):
    file = register(owner, "chatbridge", tools={"exclude": ["apply_patch"]})
    owner.run("connect", "hermes")
    assert set(servers(file)["chatbridge"]["tools"]["exclude"]) == {"apply_patch", "edit", "write_file", "undo_patch"}


@pytest.mark.parametrize("connected", [True, False])
def test_doctor_fails_nothing_after_the_migration_or_with_the_secret_url(owner, old, connected):
    owner.run("import_config", old)
    config.change({"port": (port := free_port())})
    owner.url = f"http://127.0.0.1:{port}/{TOKEN}/mcp"
    if connected:
        owner.run("connect", "hermes")
        assert [each for each in doctor.examine() if each.status == "fail"] == []
    file = owner.hermes / "config.yaml"
    tree = config_file.load(file.name, file.read_bytes()) if connected else {}
    owner.write(file, tree | {"mcp_servers": {"chatbridge": {"url": owner.url}}})
    assert [each for each in doctor.examine() if each.status == "fail"] == []


def test_status_is_loud_about_a_limit_that_was_put_in_the_old_file(owner, old):
    owner.run("import_config", old)
    owner.write(old, old.read_text(encoding="utf-8") + "# A comment changes nothing.\n")
    assert "WARNING" not in owner.run("status")

    owner.write(old, old.read_text(encoding="utf-8").replace("read_only: false", "read_only: Yes # for now"))
    changed, unheeded = (line for line in owner.run("status").splitlines() if line.startswith("WARNING"))
    assert str(old) in changed and "`read_only: true` DOES NOTHING" in unheeded
    assert len(json.loads(owner.run("status", "--json"))["warnings"]) == 2
    assert "DOES NOTHING" in owner.doctor("imported_file")["imported_file:chatbridge.yaml"].detail

    owner.run("config", "set", "read_only", "true")
    assert "DOES NOTHING" not in owner.run("status")
    owner.write(old, "read_only: [")
    assert "has changed" in owner.run("status")


def test_a_tunnel_that_is_added_later_says_what_the_old_url_lacks(owner, old, local_bridge):
    owner.run("import_config", old)
    owner.run("config", "set", "tunnel_host", "bridge.example.test")
    refused = local_bridge.request("POST", f"/{TOKEN}/mcp", headers={"Host": "bridge.example.test"})
    assert refused.status_code == 404 and "must be remote" in refused.text
    assert "Tick Remote" in owner.doctor("tunnel")["tunnel"].fix

    owner.write(old, old.read_text(encoding="utf-8") + "tunnel_host: bridge.example.test\n")
    owner.run("import_config", old)
    assert clients.authenticate(TOKEN).remote


@pytest.mark.slow
def test_a_worker_that_has_the_secret_url_gets_no_tools_though_its_client_does(bridge, new_hermes, model, tmp_path):
    client = bridge.start().client("--allow", "workbench,workers", "--unconfined")
    hermes = new_hermes(mcp_servers={"chatbridge": {"url": f"{bridge.url}/{client.token}/mcp"}}).enable_plugin()
    bridge.stop()
    bridge.env |= {"HERMES_HOME": str(hermes.home), "HERMES_DISABLE_LAZY_INSTALLS": "1"}
    bridge.configure(read_only=False, agents_enabled=True, hermes_bin=str(hermes.binary))
    bridge.add_root(tmp_path)
    bridge.start(bridge.url.rpartition(":")[2])

    # `hermes -z` does not wait for its MCP servers, so its tools alone prove little. `mcp test` does wait.
    task = script(
        call("terminal", command=f"{hermes.binary} mcp test chatbridge"), call("terminal", command="sleep 600")
    )
    agents = Agents(client)
    worker = agents.spawn(task)
    try:
        request = model.wait_for(task, 1)
        assert "Tools discovered: 0" in request.results[0]
        assert "mcp__chatbridge__agents" not in {*request.tools, *request.hidden_tools}
        assert "agents" in client.tools()
    finally:
        agents("finish", worker, kill=True)
