"""Each thing is broken, and its check says so."""

import json
import shutil
import signal
import socket

import pytest

from hermesbridge import config, doctor
from hermesbridge.auth import clients
from hermesbridge.lib import program
from hermesbridge.models import Client
from tests.support.files import tree
from tests.support.hermes import version
from tests.support.processes import HERMES, eventually


def report(bridge):
    return {name: check["status"] for name, check in bridge.doctor().items()}


def test_a_new_install_fails_nothing_and_stays_absent(bridge):
    shutil.rmtree(bridge.home)
    found = report(bridge)
    assert found["data_folder"] == "warn"
    # The usual port may be held by the developer's own bridge.
    assert [name for name, status in found.items() if status == "fail" and name != "port"] == []
    assert not bridge.home.exists()
    assert not bridge.hermes_home.exists()


def test_an_open_token_and_a_database_that_is_behind_or_damaged(bridge):
    bridge.client(name="codex")
    (bridge.home / "tokens" / "codex").chmod(0o644)
    bridge.sql("DROP TABLE django_session")
    bridge.sql("DELETE FROM django_migrations WHERE app = 'sessions'")
    before = tree(bridge.home)
    found = report(bridge)
    assert (found["data_folder"], found["migrations"], found["port"]) == ("fail", "warn", "warn")
    assert tree(bridge.home) == before
    (bridge.home / "db.sqlite3").write_bytes(b"not a database" * 100)
    done = bridge.run("doctor", check=False)
    assert done.returncode == 1
    assert "fail  migrations:" in done.stdout
    assert "Fix: Stop the server, and move" in done.stdout


def test_a_running_server_and_then_a_hung_one(bridge):
    bridge.configure(tunnel_host="bridge.example.com", port=1)
    bridge.client("--remote", name="a-remote")
    other = bridge.start().client(name="b-local")
    found = report(bridge)
    assert [found[name] for name in ("data_folder", "migrations", "port", "mcp_handshake", "tunnel")] == ["ok"] * 5
    other.tools()
    seen = eventually(lambda: bridge.sql("SELECT name FROM hermesbridge_client WHERE last_seen IS NOT NULL"))
    assert seen == [("b-local",)]
    bridge.process.send_signal(signal.SIGSTOP)
    try:
        found = report(bridge)
    finally:
        bridge.process.send_signal(signal.SIGCONT)
    assert [found[name] for name in ("port", "mcp_handshake", "tunnel")] == ["fail"] * 3


def test_a_port_that_another_program_holds(owner):
    with socket.create_server(("127.0.0.1", 0)) as other:
        config.change({"port": other.getsockname()[1]})
        assert owner.status("port") == "fail"
    assert owner.status("port") == "warn"


def test_a_lost_token_and_a_pause(owner):
    owner.run("client", "add", "codex")
    (owner.home / "tokens" / "codex").unlink()
    assert "client rotate codex" in owner.doctor("mcp_handshake")["mcp_handshake:codex"].fix
    config.change({"paused": True})
    assert owner.status("paused") == "warn"


def test_the_tunnel(owner):
    assert owner.status("tunnel") == "ok"
    config.change({"tunnel_host": "bridge.example.com"})
    assert "No client" in owner.doctor("tunnel")["tunnel"].detail
    owner.run("client", "add", "chatgpt", "--remote")
    assert owner.status("tunnel") == "ok"
    config.change({"tunnel_host": "three-odd-words.trycloudflare.com"})
    assert "quick tunnel" in owner.doctor("tunnel")["tunnel"].detail
    config.change({"port": 0})
    assert "port changes" in owner.doctor("tunnel")["tunnel"].detail


@pytest.mark.hermes
def test_the_hermes_under_test_is_recognised(owner):
    config.change({"hermes_bin": str(HERMES)})
    finding = owner.doctor("hermes")["hermes"]
    assert (finding.status, f"Hermes {version()}" in finding.detail) == ("ok", True)


def test_the_hermes_installation(owner, monkeypatch, dead_url):
    monkeypatch.setattr("hermesbridge.hermes.installation.CACHE_SECONDS", 1e-6)  # Each doctor is a new process.
    config.change({"hermes_api_url": dead_url})
    owner.run("connect", "hermes")
    monkeypatch.setenv("PATH", "")
    assert owner.status("hermes") == "warn"
    config.change({"hermes_bin": str(binary := owner.folder / "venv/bin/hermes")})
    assert owner.status("hermes") == "fail"
    owner.write(binary, "#!/bin/sh\n").chmod(0o755)
    assert "version is unknown" in owner.doctor("hermes")["hermes"].detail
    for release, fault in (("0.13.0", "needs 0.19"), ("0.20.1", "lacks aiohttp and mcp")):
        metadata = owner.folder / "venv/lib/python3.11/site-packages/hermes_agent-0.dist-info/METADATA"
        owner.write(metadata, f"Name: hermes-agent\nVersion: {release}\n")
        finding = owner.doctor("hermes")["hermes"]
        assert (finding.status, fault in finding.detail) == ("fail", True)
    owner.write(owner.hermes / "config.yaml", "a: [\n")
    assert "config.yaml cannot be read" in owner.doctor("hermes")["hermes"].detail


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda entry: entry.clear(), "no longer starts"),
        (lambda entry: entry.update(command="/gone/python"), "no program"),
        (lambda entry: entry["args"].insert(0, "/gone/manage.py"), "is gone"),
        (lambda entry: entry["env"].clear(), "another data folder"),
        (lambda entry: entry.update(enabled=False), "turned off"),
        (lambda entry: clients.revoke(clients.named("cursor")), "revoked"),
    ],
)
def test_a_registration_that_leads_nowhere_is_fixed_by_its_fix(owner, change, fault):
    owner.run("connect", "cursor")
    tree = json.loads((file := owner.user / ".cursor/mcp.json").read_bytes())
    change(tree["mcpServers"]["hermesbridge"])
    owner.write(file, tree)
    finding = owner.doctor("registration")["registration:cursor"]
    assert (finding.status, fault in finding.detail) == ("fail", True)
    assert f"{program.NAME} connect cursor" in finding.fix
    owner.run("connect", "cursor")
    assert owner.status("registration:cursor") == "ok"


def test_hermes_that_was_given_delegate_later(owner):
    owner.run("connect", "hermes")
    Client.objects.update(delegate=True)
    assert "loop" in owner.doctor("registration")["registration:hermes"].detail


def test_a_check_that_crashes_is_a_failure_and_keeps_what_it_found():
    def check():
        yield doctor.ok("Fine.", name="first")
        raise KeyError("surprise")

    assert [(f.name, f.status) for f in doctor.run("x", check)] == [("x:first", "ok"), ("x", "fail")]
