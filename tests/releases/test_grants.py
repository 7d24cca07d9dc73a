"""What a data folder of 0.2.0 no longer allows once it is upgraded."""

import os
import shutil
from contextlib import closing

import pytest

from tests.releases.recording import Recording
from tests.support.bridge import Bridge, Client, refusal
from tests.support.files import put
from tests.support.molecule import Runtime
from tests.support.processes import eventually, free_port


@pytest.fixture
def bridge(tmp_path, dead_url):
    """As 0.2.0 left it."""
    with closing(Bridge(tmp_path)) as bridge:
        Recording("0.2.0", bridge).restore_files()
        bridge.configure(hermes_api_url=dead_url, hermes_a2a_url=dead_url)
        yield bridge


def test_molecule_gains_a_secret_and_keeps_nameless_senders_apart(bridge):
    bridge.configure(molecule_enabled=True, molecule_port=(port := free_port()))
    bridge.start()
    with closing(Runtime(port).listen()) as runtime:
        eventually(runtime.is_healthy, "the listener")
        assert refusal(runtime.post()) == (401, "unauthorized")
        runtime.secret = bridge.run("config", "reveal", "molecule_secret").stdout.strip()
        runtime.send()
        runtime.send()
    assert bridge.sql("SELECT count(DISTINCT conversation_id) FROM a2a_task WHERE kind = 'molecule'") == [(3,)]
    assert "cannot be told apart" in bridge.admin.get("")


def test_a_folder_keeps_its_level_and_a_remote_client_its_folders(bridge):
    bridge.configure(allow_exec=False, unlisted_commands="refuse")
    bridge.sql("UPDATE hermesbridge_client SET remote = 1, workbench = 1 WHERE name = 'keeper'")
    bridge.sql("UPDATE tools_rootaccess SET all_roots = 1")
    taxes = put(bridge.folder / "taxes" / "notes.txt", "taxes").parent
    bridge.run("setup", taxes, "--yes", "--access", "work", "--connect", "codex")
    codex, keeper = Client(bridge.start(), "codex"), Client(bridge, "keeper")
    assert codex.call("exec_command", cmd="echo").code == "command_not_allowed"
    assert not codex.call("write_file", path="new.txt", content="").is_error
    assert not codex.call("exec_command", cmd="echo", workdir=str(taxes)).is_error
    assert not keeper.call("read", paths=["notes.txt"]).is_error
    assert keeper.call("read", paths=[str(taxes / "notes.txt")]).code == "outside_roots"


def test_a_client_that_was_revoked_comes_back_with_its_limits(bridge):
    bridge.sql("UPDATE hermesbridge_client SET revoked = 1, read_only = 1 WHERE name = 'keeper'")
    bridge.run("client", "add", "keeper")
    assert Client(bridge.start(), "keeper").call("write_file", path="new.txt", content="").code == "read_only"


@pytest.mark.parametrize("is_on", [False, True])
def test_oauth_grants_stay_only_if_oauth_is_on(bridge, is_on):
    bridge.configure(oauth_enabled=is_on)
    bridge.sql("INSERT INTO hermesbridge_oauthapp VALUES (1, 'id', 'Old app', '', '', '', '', NULL, datetime(), NULL)")
    bridge.sql(
        "INSERT INTO hermesbridge_oauthgrant (resource, redirect_uri, created_at, expires_at, app_id, client_id) "
        "VALUES ('http://127.0.0.1:18789/mcp', '', datetime(), datetime('now', '1 day'), 1, 1)"
    )
    bridge.run("config", "set", "oauth_enabled", "true")
    assert ("Old app" in bridge.run("oauth", "list").stdout) == is_on


def test_the_backup_from_before_the_upgrade_brings_back_no_ended_token(bridge):
    codex, keeper = Client(bridge, "codex"), Client(bridge, "keeper")
    bridge.run("client", "revoke", "codex")
    aside = bridge.home.rename(bridge.folder / "aside")
    shutil.copytree(max((aside / "upgrades").iterdir(), key=os.path.getmtime), bridge.home)
    bridge.start()
    assert [client.rest("GET", "status").status_code for client in (codex, keeper)] == [401, 200]


@pytest.mark.needs("bwrap")
def test_hooks_and_dressed_lines_wait_and_commands_are_capped(bridge):
    bridge.configure(unlisted_commands="sandbox")
    bridge.sql("UPDATE tools_rule SET ask = 1 WHERE command = 'echo'")
    keeper = Client(bridge.start(), "keeper")
    assert keeper.call("write_file", path=".husky/pre-commit", content="true\n").json["approval"]
    assert keeper.call("exec_command", cmd="cd . && echo ran > ran.txt", yield_time_ms=0).json["approval"]
    assert not {".husky", "ran.txt"} & set(os.listdir(bridge.folder / "project"))
    limits = keeper.call("exec_command", cmd="ulimit -Hu; cat /proc/self/oom_score_adj", yield_time_ms=30_000)
    processes, score = limits.json["output"].split()
    assert (int(processes) <= 4096, score) == (True, "1000")
