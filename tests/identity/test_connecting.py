"""`connect hermes`, `doctor` and `rollback`, as far as identity goes."""

import shutil
import subprocess
import sys

import pytest

from hermesbridge import doctor, reach
from hermesbridge.auth import clients
from hermesbridge.connect import apply, rollback
from hermesbridge.connect.targets import TARGETS
from hermesbridge.models import Client, Group
from identity import installation, peers, snapshot
from tests.support.files import tree


@pytest.fixture
def hermes_home(owner):
    owner.write(owner.hermes / "profiles/second/config.yaml", "plugins:\n  disabled: [hermesbridge]  # Not yet.\n")
    owner.write(owner.hermes / "config.yaml", "memory: {provider: honcho}\n")
    return owner.hermes


def connect():
    plan = apply.prepare(TARGETS["hermes"], {"allow": Group.WORKBENCH})
    apply.carry_out(plan)
    return plan


def plugin_problems():
    findings = doctor.examine_named(["plugin", "identity"])
    return {found.name: f"{found.status}: {found.detail}" for found in findings if found.status != "ok"}


def test_connect_can_be_repeated_and_rollback_leaves_no_trace(hermes_home):
    before = tree(hermes_home)
    connect()
    assert connect().lines == []
    assert plugin_problems() == {}
    client = clients.named("hermes-identity")
    assert client.groups == [Group.IDENTITY] and not client.remote
    peers.put_account("discord", "1", "ada")
    for left in (snapshot.path("reports"), hermes_home / "plugins" / "hermesbridge" / "__pycache__"):
        left.mkdir()
        (left / "file").touch()
    assert rollback.carry_out(rollback.prepare()) == []
    assert tree(hermes_home) == before
    assert not Client.objects.filter(revoked=False).exists()


PLUGIN_OF_0_2 = (
    "__init__.py api_sessions.py cards.py chatbridge.py directory.py dispatch.py link.py log.py memory.py names.py "
    "plugin.yaml projects.py reports.py resolver.py session_search.py shared.py slash.py"
)
IMPORT_EACH_MODULE = """
import importlib, pkgutil, hermesbridge
for module in pkgutil.iter_modules(hermesbridge.__path__):
    importlib.import_module(f"hermesbridge.{module.name}")
    print(module.name)
"""


def test_connect_replaces_the_whole_plugin_of_an_earlier_version(hermes_home, monkeypatch):
    before = tree(hermes_home)
    with monkeypatch.context() as earlier:
        earlier.setattr(installation, "files", lambda: dict.fromkeys(PLUGIN_OF_0_2.split(), b"# 0.2.0\n"))
        connect()
    assert plugin_problems() == {
        f"plugin:{name}": f"fail: The plugin differs from this version's in profile {name}."
        for name in ("default", "second")
    }

    assert any(
        line.endswith("remove cards.py, directory.py, dispatch.py, names.py, shared.py") for line in connect().lines
    )
    assert (plugin_problems(), connect().lines) == ({}, [])
    modules = {name.removesuffix(".py") for name in installation.files()} - {"__init__", "plugin.yaml"}
    for home in (hermes_home, hermes_home / "profiles/second"):
        assert {file.name: file.read_bytes() for file in installation.folder(home).iterdir()} == installation.files()
        # With no site-packages, so that it can lean on nothing of the bridge's.
        command = [sys.executable, "-E", "-S", "-c", IMPORT_EACH_MODULE]
        imported = subprocess.run(command, cwd=home / "plugins", check=True, capture_output=True, text=True)
        assert set(imported.stdout.split()) == modules

    assert rollback.carry_out(rollback.prepare()) == []
    assert tree(hermes_home) == before


def test_connect_leaves_a_file_of_the_owners_in_the_plugins_folder(hermes_home):
    connect()
    own = installation.folder(hermes_home) / "names.py"
    own.write_bytes(b"# Mine.")
    assert connect().lines == []
    assert own.read_bytes() == b"# Mine."


def test_only_an_owners_chat_account_is_said_to_change_identities(owner):
    peers.put_peer("ada", owner=True)
    clients.add("codex", [Group.WORKBENCH, Group.DELEGATE])
    before = reach.measure()
    for platform, account in (("bridge", "codex"), ("terminal", "default"), ("discord", "1")):
        peers.put_account(platform, account, "ada")
    assert reach.growth(before) == [
        "codex can use the memory of ada.",
        "The bridge lets discord 1 change identities, and so reach anyone's memory.",
    ]


def test_a_folder_that_hermes_takes_for_no_profile_is_left_alone(hermes_home):
    others = [hermes_home / "profiles" / name for name in ("default", ".git", "second.bak")]
    for folder in others:
        folder.mkdir()
    connect()
    assert (hermes_home / "plugins" / "hermesbridge" / "plugin.yaml").is_file()
    assert [tree(folder) for folder in others] == [{}, {}, {}]


def test_a_data_folder_that_is_not_the_connected_one_leaves_the_snapshot_alone(hermes_home, tmp_path, monkeypatch):
    connect()
    before = snapshot.path().read_bytes()
    monkeypatch.setenv("HERMESBRIDGE_HOME", str(tmp_path / "trial"))
    peers.put_account("discord", "1", "ada")
    assert snapshot.path().read_bytes() == before
    (tmp_path / "same").symlink_to(tmp_path / "data")
    monkeypatch.setenv("HERMESBRIDGE_HOME", str(tmp_path / "same"))
    peers.put_account("discord", "2", "ada")
    assert snapshot.path().read_bytes() != before


def test_identity_that_is_not_in_use_is_no_failure(hermes_home):
    assert plugin_problems() == {}
    peers.put_account("discord", "1", "ada")
    assert plugin_problems()["plugin"].startswith("warn: Peers are set up")


@pytest.mark.parametrize(
    ("damage", "name", "words"),
    [
        (lambda h: (h / "profiles/clone").mkdir(), "plugin:clone", "fail: The plugin is not installed"),
        (lambda h: shutil.rmtree(h / "plugins"), "plugin:default", "is not installed"),
        (lambda h: (h / "profiles/second/config.yaml").write_bytes(b"{}"), "plugin:second", "is not enabled"),
        (lambda h: (h / "plugins/hermesbridge/slash.py").write_bytes(b""), "plugin:default", "differs"),
        (lambda h: snapshot.path().write_bytes(b"{"), "identity", "fail: The snapshot"),
        (lambda h: snapshot.path("link.json").unlink(), "identity", "does not point"),
        (lambda h: clients.revoke(clients.named("hermes-identity")), "identity", "revoked"),
        (lambda h: Client.objects.update(delegate=True), "identity", "changed"),
    ],
)
def test_doctor_sees_each_fault_and_connect_fixes_it(hermes_home, damage, name, words):
    connect()
    damage(hermes_home)
    assert words in plugin_problems()[name]
    connect()
    assert plugin_problems() == {}
