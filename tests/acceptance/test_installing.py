"""The installed command, built by pip from a git URL, which makes a wheel on the way."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.bridge import Bridge
from tests.support.processes import CHECKOUT
from tests.support.relay import Relay


@pytest.mark.slow
def test_it_runs_from_any_folder_and_claims_only_its_own_name(tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests", "docs"))
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        subprocess.run([*git, *step], check=True, capture_output=True)

    # The dependencies are borrowed from this environment, so nothing is fetched.
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python", "install", "--no-index"]
    subprocess.run([*pip, "--no-deps", "--no-build-isolation", f"git+file://{source}"], check=True, capture_output=True)
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"hermesbridge", "borrowed.pth"}

    bridge = Bridge(tmp_path / "elsewhere")
    bridge.command = (environment / "bin" / "hermesbridge",)
    try:
        bridge.run("config", "set", "port", "0")
        with Relay(bridge, bridge.client().name) as relay:
            assert "hermesbridge root add" in relay.ask("tools/call", name="find")["result"]["content"][0]["text"]
        bridge.url = bridge.run("login").stdout.partition("/admin")[0]
        assert "Roots" in bridge.admin.get("")
        assert "text/css" in bridge.request("GET", "/static/admin/css/base.css").headers["Content-Type"]
    finally:
        bridge.close()
