import json
import os
import sys

import pytest

from a2a.models import DelegationGrant
from hermesbridge import config, hermes
from hermesbridge.auth import clients, tokens
from hermesbridge.connect import apply
from hermesbridge.connect.targets import editable_files
from hermesbridge.errors import BridgeError
from hermesbridge.formats import config_file
from hermesbridge.lib.nested import dig
from hermesbridge.models import Client
from tests.support.processes import CHECKOUT

STRONG = "k" * 32
PLACES = {
    "codex": (".codex/config.toml", "mcp_servers"),
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
}


def load(file):
    return config_file.load(file.name, file.read_bytes())


def test_each_desktop_client_gets_the_relay_and_no_token(owner):
    for target, (place, table) in PLACES.items():
        said = owner.run("connect", target)
        follows = ["--follow-cwd"] * (target not in ("claude-desktop", "cursor"))
        assert load(owner.user / place)[table]["hermesbridge"] == {
            "command": sys.executable,
            "args": [str(CHECKOUT / "manage.py"), "stdio", "--client", target, *follows],
            "env": {"HERMESBRIDGE_HOME": str(owner.home)},
        }
        assert "granted workbench,delegate" in said
        assert said.splitlines()[-1].startswith("Restart")
        assert tokens.token_of(clients.named(target)) not in said
    recorded = json.loads((owner.home / "environment.json").read_bytes())
    assert recorded == {name: os.environ[name] for name in ("PATH", "HERMES_HOME", "HERMESBRIDGE_HOME")}


def test_it_keeps_the_rest_of_a_linked_file_and_backs_it_up(owner, monkeypatch):
    text = '# mine\nmodel = "x"\n\n[mcp_servers.hermes]  # old\ncommand = "codex-hermes-a2a-bridge"\n'
    real = owner.write(owner.user / "dotfiles" / "codex", text)
    real.chmod(0o640)
    (owner.user / "elsewhere").mkdir()
    (link := owner.user / "elsewhere" / "config.toml").symlink_to(real)
    monkeypatch.setenv("CODEX_HOME", str(link.parent))
    assert "Server hermes offers tools of the same names" in owner.run("connect", "codex")
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert real.read_text(encoding="utf-8").startswith(text)
    assert [file.read_text(encoding="utf-8") for file in (owner.home / "backups").iterdir()] == [text]
    monkeypatch.delenv("CODEX_HOME")
    assert {str(link), str(real), str(owner.user / ".cursor" / "mcp.json")} <= editable_files()


def test_connecting_again_changes_and_widens_nothing(owner):
    owner.run("connect", "codex", "--allow", "workbench")
    owner.run("connect", "hermes")
    file = owner.user / ".codex" / "config.toml"
    owner.write(file, file.read_text(encoding="utf-8").replace("command =", "tool_timeout_sec = 90\ncommand ="))
    before, token = owner.files(), tokens.token_of(clients.named("codex"))
    for target in ("codex", "hermes"):
        assert "need no change" in owner.run("connect", target)
    assert owner.files() == before
    assert tokens.token_of(clients.named("codex")) == token
    assert clients.named("codex").groups == ["workbench"]
    owner.run("connect", "codex", "--allow", "delegate")
    assert clients.named("codex").groups == ["delegate"]


def test_a_shell_without_hermes_home_does_not_lose_the_connected_hermes(owner, monkeypatch):
    owner.run("connect", "hermes")
    assert owner.doctor("hermes_home") == {}
    monkeypatch.delenv("HERMES_HOME")
    owner.run("connect", "codex")
    assert f"a relay starts uses {owner.hermes}" in owner.doctor("hermes_home")["hermes_home"].detail


def test_an_active_profile_that_hermes_would_start_in_instead_is_named(owner, monkeypatch):
    (coder := owner.hermes / "profiles" / "coder").mkdir(parents=True)
    owner.write(owner.hermes / "active_profile", "coder\n")
    assert f"HERMES_HOME={coder}" in owner.run("connect", "hermes")
    assert "active profile is coder" in owner.doctor("hermes_home")["hermes_home"].detail
    monkeypatch.setenv("HERMES_HOME", str(coder))
    assert "active profile" not in owner.run("connect", "hermes")
    assert owner.doctor("hermes_home") == {}


def test_a_file_that_was_imported_is_not_offered_again_nor_taken_for_changed(owner):
    old = owner.write(owner.hermes / "chatbridge.yaml", "read_only: false\n")
    config = owner.write(owner.hermes / "config.yaml", "platforms: {molecule-a2a: {enabled: true, extra: {port: 1}}}\n")
    assert owner.run("connect", "hermes", "--print").count("import_config") == 2
    for file in (old, config):
        owner.run("import_config", file)
    said = owner.run("connect", "hermes")
    assert "import_config" not in said
    assert "no answer until molecule_enabled" in said
    assert {finding.status for finding in owner.doctor("imported_file").values()} == {"ok"}
    owner.write(config, config.read_bytes().replace(b"port: 1", b"port: 2"))
    changed = owner.doctor("imported_file")["imported_file:config.yaml"]
    assert changed.status == "warn"
    assert "remove the file" not in changed.fix


def test_print_shows_the_plan_and_creates_nothing(bridge):
    bridge.env["HERMESBRIDGE_HOME"] = str(bridge.folder / "absent")
    bridge.hermes_home.mkdir()
    before = set(bridge.folder.rglob("*"))
    said = bridge.run("connect", "hermes", "--print").stdout
    assert "mcp_servers.chatbridge" in said
    assert "API_SERVER_KEY to (not shown)" in said
    assert set(bridge.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("target", "place", "text", "cause"),
    [
        ("codex", "user/.codex/config.toml", "a = 1\n[oops\n", "line 2"),
        ("cursor", "user/.cursor/mcp.json", '{"mcpServers": []}', "not a mapping"),
        ("hermes", "hermes/config.yaml", "a: 1\nb: [\n", "line"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_refused(owner, target, place, text, cause):
    file = owner.write(owner.folder / place, text)
    before = owner.files()
    with pytest.raises(BridgeError, match=cause) as error:
        owner.run("connect", target)
    assert str(file) in error.value.message
    assert owner.files() == before
    assert not Client.objects.exists()


def test_a_write_that_fails_takes_the_earlier_ones_back(owner, monkeypatch):
    owner.write(owner.hermes / "config.yaml", "model: x\n")
    before, write = owner.files(), apply.write_atomically

    def full_disk(path, *rest):
        if path.name == "config.yaml":
            raise OSError(28, "No space left on device")
        write(path, *rest)

    monkeypatch.setattr(apply, "write_atomically", full_disk)
    with pytest.raises(BridgeError, match="No space left"):
        owner.run("connect", "hermes")
    assert owner.files() == before
    assert not Client.objects.exists()
    assert "nothing to undo" in owner.run("rollback")


def test_hermes_never_gets_delegate(owner):
    with pytest.raises(BridgeError, match="loop"):
        owner.run("connect", "hermes", "--allow", "workbench,delegate")
    owner.run("client", "add", "hermes", "--allow", "workbench,delegate")
    owner.run("connect", "hermes")
    assert (clients.named("hermes").groups, clients.named("hermes").soft_errors) == (["workbench"], True)


def test_mistakes_are_refused(owner, monkeypatch):
    with pytest.raises(BridgeError, match="only for the target hermes"):
        owner.run("connect", "codex", "--a2a")
    with pytest.raises(BridgeError, match="unknown group"):
        owner.run("connect", "codex", "--allow", "everything")
    owner.hermes.rmdir()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BridgeError, match="Hermes was not found"):
        owner.run("connect", "hermes")
    assert owner.files() == {}


@pytest.mark.parametrize(
    ("place", "text", "kept"),
    [
        (".env", "OTHER=1\n", False),
        (".env", "API_SERVER_KEY=short\n", False),
        (".env", "API_SERVER_KEY=your_api_key_here\n", False),
        (".env", f"API_SERVER_KEY={STRONG}\n", True),
        ("config.yaml", f"API_SERVER_KEY: {STRONG}\n", True),
        ("config.yaml", f"platforms:\n  api_server:\n    enabled: false\n    extra: {{key: {STRONG}}}\n", True),
    ],
)
def test_the_api_is_on_afterwards_and_a_good_key_is_kept(owner, place, text, kept):
    owner.write(owner.hermes / place, text)
    said = owner.run("connect", "hermes")
    key = hermes.gateway().key
    assert key == STRONG if kept else len(key) == 64
    assert key not in said
    assert dig(hermes.config(), "platforms", "api_server", "enabled") is not False


@pytest.mark.parametrize(("version", "copied"), [("0.22.2", False), ("0.19.0", True)])
def test_a_key_and_port_under_gateway_api_server_stay_the_owners(owner, version, copied):
    owner.install_hermes(version)
    owner.write(owner.hermes / "config.yaml", f"gateway:\n  api_server: {{enabled: true, key: {STRONG}, port: 9}}\n")
    owner.run("connect", "hermes")
    assert (hermes.gateway().key, hermes.gateway().url) == (STRONG, "http://127.0.0.1:9")
    assert dict(hermes.dotenv()) == ({"API_SERVER_KEY": STRONG, "API_SERVER_PORT": "9"} if copied else {})


def test_each_profile_that_the_bridge_calls_gets_a_key_until_rollback(owner, dead_url):
    owner.install_hermes("0.22.2")
    for name in ("lead", "peers", "granted", "keyed", "idle"):
        owner.write(owner.hermes / "profiles" / name / "config.yaml", "model: x\n")
    owner.write(owner.hermes / "profiles/keyed/.env", f"API_SERVER_KEY={STRONG}\n")
    config.change({"lead_profile": "lead", "molecule_profile": "peers", "hermes_api_url": dead_url})
    config.change({"hermes_backend": "runs"})
    owner.run("client", "add", "codex", "--allow", "delegate")
    DelegationGrant.objects.update(profiles="default\ngranted\nkeyed")
    before = owner.files()
    assert (owner.status("profile:lead"), owner.status("profile:keyed")) == ("fail", "warn")

    said = owner.run("connect", "hermes")
    keys = [hermes.profile_key(name) for name in ("lead", "peers", "granted", "keyed", "idle")]
    assert (len({*keys, hermes.gateway().key}), keys[3:]) == (6, [STRONG, ""])
    assert keys[0] not in said
    assert load(owner.hermes / "profiles/lead/config.yaml")["platforms"] == {"api_server": {"enabled": False}}
    owner.run("rollback", "--apply")
    assert owner.files() == before


def test_a_port_that_an_old_hermes_does_not_read_is_not_called(owner):
    owner.install_hermes("0.19.0")
    owner.write(owner.hermes / "config.yaml", f"API_SERVER_KEY: {STRONG}\ngateway: {{api_server: {{port: 9}}}}\n")
    assert hermes.gateway().url == "http://127.0.0.1:8642"


def test_the_profile_that_the_gateway_runs_in_keeps_its_api_on(owner, monkeypatch):
    owner.install_hermes("0.22.2")
    work = owner.write(owner.hermes / "profiles/work/config.yaml", "model: x\n").parent
    monkeypatch.setenv("HERMES_HOME", str(work))
    config.change({"lead_profile": "work"})
    owner.run("connect", "hermes")
    assert (hermes.gateway().key, "platforms" in hermes.config()) == (hermes.profile_key("work"), False)


def test_hermes_is_registered_by_url_until_the_relay_is_asked_for(owner):
    def entry():
        return load(owner.hermes / "config.yaml")["mcp_servers"]["chatbridge"]

    before = owner.files()
    said = owner.run("connect", "hermes", "--http")
    token = tokens.token_of(clients.named("hermes"))
    assert entry() == {"url": f"{tokens.local_url()}/mcp", "headers": {"Authorization": f"Bearer {token}"}}
    assert token not in said and "HERMES_UID" in said
    assert clients.named("hermes").groups == ["workbench"]
    assert (owner.status("registration:hermes"), owner.status("hermes_tools")) == ("ok", "warn")
    owner.run("client", "rotate", "hermes")
    assert owner.status("registration:hermes") == "fail"
    owner.run("connect", "hermes")
    assert (owner.status("registration:hermes"), sorted(entry())) == ("ok", ["headers", "url"])
    owner.run("connect", "hermes", "--stdio")
    assert sorted(entry()) == ["args", "command", "env"]
    with pytest.raises(BridgeError, match="opposites"):
        owner.run("connect", "hermes", "--stdio", "--http")
    owner.run("rollback", "--apply")
    assert owner.files() == before


def test_replaced_add_ons_are_disabled_in_every_profile_and_come_back(owner):
    settings_file = owner.write(
        owner.hermes / "config.yaml",
        "plugins:\n  enabled: [chatbridge, identity, molecule_a2a, notes]\n"
        "platforms:\n  molecule-a2a:\n    enabled: true  # on\n"
        "mcp_servers:\n  chatbridge:\n    url: http://127.0.0.1:1/OLDSECRET/mcp\n",
    )
    owner.write(owner.hermes / "plugins/identity/plugin.yaml", "name: identity\nprovides_tools: [identity_edit]\n")
    coder = owner.hermes / "profiles" / "coder"
    owner.write(coder / "config.yaml", "plugins:\n  enabled:\n  - peers\n")
    owner.write(coder / "plugins/peers/plugin.yaml", "name: peers\n")
    owner.write(coder / "plugins/peers/__init__.py", "FILE = 'identity-config.json'\n")
    (owner.hermes / "plugins/identity/dangling.py").symlink_to("gone.py")
    before = owner.files()
    assert owner.status("replaced_add_ons") == "warn"

    assert "OLDSECRET" not in owner.run("connect", "hermes")
    now = load(settings_file)
    assert now["plugins"]["disabled"] == ["chatbridge", "molecule_a2a"]
    assert now["plugins"]["enabled"][:2] == ["identity", "notes"]
    assert now["platforms"]["molecule-a2a"]["enabled"] is False
    assert now["mcp_servers"]["chatbridge-replaced"] == {"url": "http://127.0.0.1:1/OLDSECRET/mcp", "enabled": False}
    assert load(coder / "config.yaml")["plugins"]["disabled"] == ["peers"]
    assert set(before) <= set(owner.files())
    assert owner.status("replaced_add_ons") == "ok"

    for file in (settings_file, coder / "config.yaml"):
        owner.write(file, b"later: 1\n" + file.read_bytes())
    owner.run("rollback", "--apply")
    for file in (settings_file, coder / "config.yaml"):
        assert file.read_bytes() == b"later: 1\n" + before[file][1]


def test_a2a_is_enabled_only_where_hermes_has_it(owner):
    settings_file = owner.write(owner.hermes / "config.yaml", "plugins:\n  disabled: [a2a-platform]\n")
    owner.install_hermes("0.19.0")
    assert "has no A2A plugin" in owner.run("connect", "hermes", "--a2a")
    assert "gateway" not in load(settings_file)
    owner.write(owner.hermes / "hermes-agent/plugins/platforms/a2a/plugin.yaml", "name: a2a-platform\n")
    owner.run("connect", "hermes", "--a2a")
    assert load(settings_file)["gateway"] == {"platforms": {"a2a": {"enabled": True}}}
    assert "a2a-platform" in load(settings_file)["plugins"]["enabled"]
    assert load(settings_file)["plugins"]["disabled"] == []
