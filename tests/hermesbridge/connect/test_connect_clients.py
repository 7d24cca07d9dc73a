"""What is particular to one client's file, and to a client that was connected before."""

import json
import sys

import pytest

from hermesbridge.auth import clients, tokens
from hermesbridge.connect import targets
from hermesbridge.formats import config_file
from hermesbridge.lib import program
from tools.models import RootGrant

COMMENTED = '{\n  // mine\n  "theme": "dark",\n  "mcp": {"other": {"type": "remote", "url": "x"},},\n}\n'


def load(file):
    return config_file.load(file.name, file.read_bytes())


@pytest.mark.parametrize("name", ["opencode.json", "opencode.jsonc"])
def test_opencode_gets_its_own_shape_in_the_file_that_the_owner_has(owner, name):
    file = owner.write(owner.user / ".config/opencode" / name, COMMENTED)
    owner.run("connect", "opencode")
    assert load(file)["mcp"]["hermesbridge"] == {
        "type": "local",
        "command": program.command("stdio", "--client", "opencode", "--follow-cwd"),
        "environment": {"HERMESBRIDGE_HOME": str(owner.home)},
    }
    assert list(file.parent.iterdir()) == [file]
    assert owner.status("registration:opencode") == "ok"
    assert "need no change" in owner.run("connect", "opencode")
    owner.write(file, file.read_bytes().replace(b"dark", b"light"))
    owner.run("rollback", "opencode", "--apply")
    assert load(file) == {"theme": "light", "mcp": {"other": {"type": "remote", "url": "x"}}}
    assert b"// mine" in file.read_bytes()


def test_claude_desktops_file_is_found_in_its_windows_package(owner, monkeypatch):
    name = "Claude/claude_desktop_config.json"
    usual = owner.user / "AppData/Roaming" / name
    package = owner.user / "AppData/Local/Packages/Claude_pzs8sxrjxfjjc"
    packaged, target = package / "LocalCache/Roaming" / name, targets.TARGETS["claude-desktop"]
    monkeypatch.setattr(targets, "sys", type("Windows", (), {"platform": "win32"}))
    assert (target.file(), target.is_installed()) == (usual, False)
    package.mkdir(parents=True)
    assert target.file() == packaged
    owner.write(usual, "{}")
    assert target.file() == usual
    owner.write(packaged, "{}")
    assert (target.file(), target.is_installed()) == (packaged, True)
    assert {str(usual), str(packaged)} <= targets.editable_files()


def test_an_entry_without_follow_cwd_is_still_the_bridges(owner):
    owner.run("connect", "claude-code")
    tree = load(file := owner.user / ".claude.json")
    owner.write(file, json.dumps(tree).replace(', "--follow-cwd"', ""))
    assert owner.status("registration:claude-code") == "ok"
    older = file.read_bytes()
    assert "Another server" not in owner.run("connect", "claude-code")
    assert load(file) == tree
    owner.write(file, older)
    owner.run("rollback", "--apply")
    assert load(file) == {}


def test_a_revoked_client_comes_back_with_its_limits_and_a_new_token(owner):
    for name in ("one", "two"):
        (owner.folder / name).mkdir()
        owner.run("root", "add", owner.folder / name)
    owner.run("client", "add", "cursor", "--read-only", "--root", owner.folder / "two")
    old = tokens.token_of(clients.named("cursor"))
    owner.run("client", "revoke", "cursor")
    assert "keeps the limits" in owner.run("connect", "cursor")
    client = clients.named("cursor")
    assert (client.groups, client.read_only, client.root_access.all_roots) == (["workbench"], True, False)
    assert [grant.root.path for grant in RootGrant.objects.all()] == [str(owner.folder / "two")]
    assert (clients.authenticate(old), clients.authenticate(tokens.token_of(client)).name) == (None, "cursor")
    owner.run("rollback", "cursor", "--apply")
    assert clients.named("cursor").revoked


def test_an_entry_made_by_hand_passes_on_its_clients_limits_and_its_filter(owner):
    owner.run("client", "add", "mine", "--read-only")
    entry = {"type": "http", "url": tokens.url_of(clients.named("mine")), "includeTools": ["read"]}
    file = owner.write(owner.user / ".gemini/settings.json", {"mcpServers": {"hermesbridge": entry}})
    owner.run("connect", "gemini")
    now = load(file)["mcpServers"]["hermesbridge"]
    assert (now["command"], now["includeTools"], "url" in now) == (sys.executable, ["read"], False)
    assert (clients.named("gemini").groups, clients.named("gemini").read_only) == (["workbench"], True)
