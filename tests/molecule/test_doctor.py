"""Each of Molecule's checks, with its thing whole and then broken."""

import socket

import pytest

from hermesbridge import config, hermes
from hermesbridge.checks import doctor
from molecule import checks
from tests.support.processes import eventually, free_port

CONNECTED = "mcp_servers: {chatbridge: {args: [manage.py, stdio, --client, hermes]}, other: {url: x}}\n"


def examine(bridge):
    found = bridge.doctor().items()
    return {name.removeprefix("molecule:"): check["status"] for name, check in found if name.startswith("molecule")}


def profile_finding(profile):
    config.change({"molecule_profile": profile, "molecule_enabled": True})
    return next(each for each in doctor.run("molecule", checks.molecule) if each.name == "molecule:profile")


def test_doctor_sees_the_listener_the_secret_and_the_outbox(bridge, runtime):
    assert examine(bridge) == {"listener": "ok", "secret": "ok", "profile": "warn", "callback": "ok", "outbox": "ok"}
    runtime.send()
    runtime.go_down()
    bridge.configure(molecule_enabled=False)
    eventually(lambda: bridge.sql("SELECT 1 FROM molecule_delivery WHERE attempts"))
    assert examine(bridge) == {"molecule": "ok"}
    with socket.create_server(("127.0.0.1", free_port())) as holder:
        bridge.configure(molecule_port=holder.getsockname()[1], molecule_secret="", molecule_enabled=True)
        bridge.configure(molecule_profile="missing", molecule_callback_url=bridge.url)
        broken = {"listener": "fail", "secret": "warn", "profile": "fail", "callback": "fail", "outbox": "warn"}
        assert examine(bridge) == broken
    bridge.stop()
    bridge.sql("UPDATE molecule_delivery SET queued_at = datetime('now', '-11 minutes')")
    assert examine(bridge).items() >= {"listener": "warn", "outbox": "fail"}.items()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("", "warn", "the terminal"),
        ("platform_toolsets: {cli: [web]}", "warn", "past chats"),
        ("platform_toolsets: {api_server: [hermes-api-server, kanban]}", "warn", "the terminal"),
        ("platform_toolsets: {api_server: [web, session_search]}", "warn", "message everyone's past chats."),
        ("platform_toolsets: {api_server: [debugging]}", "warn", "message the terminal, your files."),
        ("agent: {disabled_toolsets: [terminal, session_search]}", "warn", "message code execution"),
        ("platform_toolsets: {api_server: [web, todo, no_mcp]}", "ok", "neither"),
        ("platform_toolsets: {api_server: []}", "ok", "neither"),
        ("platform_toolsets: {api_server: [web, memory]}", "warn", "any peer"),
        ("platform_toolsets: {api_server: [kanban]}", "warn", "kanban cards"),
        (CONNECTED + "platform_toolsets: {api_server: [web]}", "warn", "message the bridge's own tools (chatbridge)."),
        (CONNECTED + "platform_toolsets: {api_server: [web, other]}", "ok", "neither"),
        (CONNECTED + "platform_toolsets: {api_server: [web, no_mcp]}", "ok", "neither"),
        ("memory: {provider: honcho}", "fail", "may take a peer for you"),
        ("platform_toolsets: [", "fail", "cannot be read"),
    ],
)
def test_doctor_warns_while_the_profile_has_the_terminal_or_past_chats(tmp_path, monkeypatch, text, status, words):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    finding = profile_finding("default")
    assert finding.status == status
    assert words in finding.detail


def test_doctor_fails_a_profile_that_the_gateway_does_not_serve(owner):
    (owner.hermes / "profiles" / "peers").mkdir(parents=True)
    owner.install_hermes("0.22.2")
    assert profile_finding("peers").status == "warn"
    owner.install_hermes("0.19.0")
    assert "multiplex_profiles" in profile_finding("peers").fix
    owner.write(owner.hermes / "config.yaml", "gateway: {multiplex_profiles: true}")
    assert profile_finding("peers").status == "warn"


@pytest.mark.parametrize(
    ("version", "strategy", "status"),
    [("0.19.0", "per-directory", "fail"), ("0.19.0", "per-session", "warn"), ("0.21.5", "per-directory", "warn")],
)
def test_doctor_fails_where_the_owners_notes_would_be_filed_under_a_sender(owner, version, strategy, status):
    owner.install_hermes(version)
    owner.write(owner.hermes / "config.yaml", "memory: {provider: honcho, user_profile_enabled: false}\n")
    owner.write(owner.hermes / "honcho.json", {"sessionStrategy": strategy})
    owner.write(owner.hermes / "memories" / "USER.md", "Likes tea.")
    owner.run("connect", "hermes")
    finding = profile_finding("default")
    assert (finding.status, "per-session" in finding.fix) == (status, status == "fail")


def test_doctor_warns_of_the_owners_notes_in_a_profile_with_no_tools(owner):
    config_file = owner.write(owner.hermes / "config.yaml", "platform_toolsets: {api_server: []}\n")
    owner.write(owner.hermes / "memories" / "USER.md", "Likes tea.")
    assert "memories/USER.md" in profile_finding("default").detail
    owner.write(config_file, config_file.read_bytes() + b"memory: {user_profile_enabled: false}\n")
    assert profile_finding("default").status == "ok"


def test_doctor_warns_of_a_home_that_the_runtime_rewrites_at_each_boot(owner):
    config.change({"molecule_profile": "default", "molecule_enabled": True})
    file = hermes.home() / "config.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    for heading, warnings in (("# Mine", []), ("# Seeded by molecule template-hermes start.sh.", ["warn"])):
        file.write_text(f"{heading}\nmodel: {{default: any}}\n", encoding="utf-8")
        found = doctor.run("molecule", checks.molecule)
        assert [each.status for each in found if each.name == "molecule:home"] == warnings
