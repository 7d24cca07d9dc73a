"""The installed command, built by pip from a git URL, which makes a wheel on the way."""

import pytest

from identity import installation
from tests.support import installing
from tests.support.bridge import Bridge
from tests.support.relay import Relay


@pytest.mark.slow
@pytest.mark.new_interpreter
def test_it_runs_from_any_folder_and_claims_only_its_own_name(tmp_path):
    command = installing.install(installing.git_url(tmp_path / "source"), tmp_path / "environment")
    [packages] = tmp_path.glob("environment/lib/*/site-packages")
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"hermesbridge", "borrowed.pth"}
    plugin = {file.name: file.read_bytes() for file in (packages / "hermesbridge" / "hermes_plugin").glob("*.*")}
    assert "plugin.yaml" in plugin
    assert plugin == installation.files()

    bridge = Bridge(tmp_path / "elsewhere")
    bridge.command = (command,)
    try:
        bridge.run("config", "set", "port", "0")
        with Relay(bridge, bridge.client().name) as relay:
            assert "hermesbridge root add" in relay.ask("tools/call", name="find")["result"]["content"][0]["text"]
        bridge.url = bridge.run("login").stdout.partition("/admin")[0]
        assert "Roots" in bridge.admin.get("")
        assert "text/css" in bridge.request("GET", "/static/admin/css/base.css").headers["Content-Type"]
    finally:
        bridge.close()
