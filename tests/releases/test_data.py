"""The second promise: what users stored with a release opens whole, unchanged or through tested migrations."""

import json

import pytest

from tests.releases.record import CODEX
from tests.releases.recording import assert_holds
from tests.support.bridge import Client
from tests.support.files import put, tree
from tests.support.processes import eventually

MIGRATED = {
    ("molecule_moleculesettings", "molecule_shared_conversation"),
    *(("tools_change", column) for column in ("diff", "folders", "steps", "undo_token")),
}
"""The columns that a migration drops or rewrites. A test of that migration shows what became of their data."""

before_0_3 = pytest.mark.parametrize("version", ["0.1.0", "0.1.1", "0.2.0"])


def test_every_row_is_kept_and_only_a_migration_changes_a_value(recording):
    before = rows_of(recording.bridge)
    for table, column in MIGRATED:
        for row in before.get(table, []):
            row.pop(column, None)
    recording.bridge.run("migrate")
    assert_holds(rows_of(recording.bridge), before)


@before_0_3
def test_the_diff_that_it_stored_is_the_one_that_is_worked_out(recording):
    bridge = recording.bridge
    [(stored_diff,)] = bridge.sql("SELECT diff FROM tools_change WHERE id = 1")
    bridge.run("migrate")
    assert json.loads(bridge.run("changes", "show", "1", "--json").stdout)["diff"] == stored_diff


def test_its_last_patch_can_be_undone_and_its_connection_rolled_back(recording, dead_url):
    bridge = recording.bridge
    bridge.run("migrate")
    bridge.configure(hermes_api_url=dead_url, hermes_api_key="k" * 16)
    assert Client(bridge.start(), "keeper").call("undo_patch").json["ok"]
    assert (bridge.folder / "project" / "notes.txt").read_text(encoding="utf-8") == "Café at nine\n"
    bridge.run("rollback", "--apply")
    assert (bridge.folder / "user" / ".codex" / "config.toml").read_text(encoding="utf-8") == CODEX


def test_its_rules_keep_their_reach_and_molecule_becomes_private(recording, version):
    bridge = recording.bridge
    bridge.run("migrate")
    unbounded = version.startswith("0.1")  # Rules had no such terms then.
    assert bridge.sql("SELECT command, read_protected, git_config FROM tools_rule") == [("echo", unbounded, unbounded)]
    assert bridge.sql("SELECT molecule_shared_conversation FROM molecule_moleculesettings") == [(False,)]


@before_0_3
def test_no_client_keeps_hermess_full_rights_and_a_task_that_has_them_is_stopped(recording, dead_url):
    bridge = recording.bridge
    bridge.sql("UPDATE a2a_delegationgrant SET may_approve = 1")
    bridge.run("migrate")
    bridge.configure(hermes_api_url=dead_url, hermes_api_key="k" * 16)
    assert bridge.sql("SELECT DISTINCT unconfined, hermes_tools FROM a2a_delegationgrant") == [(False, "")]
    assert "client set keeper --unconfined" in bridge.doctor()["unconfined:keeper"]["fix"]
    bridge.start().stop()  # The recording is a copy, and the first start lets go of a copy's unfinished tasks.
    bridge.sql("UPDATE a2a_task SET state = 'working' WHERE id = 1")
    bridge.start()
    eventually(lambda: bridge.sql("SELECT cancel_requested FROM a2a_task WHERE id = 1") == [(True,)])


@pytest.mark.parametrize("version", ["0.2.0"])
def test_an_upgrade_erases_the_secrets_in_a_tasks_commands(recording):
    bridge, line = recording.bridge, "API_TOKEN=tangerine make"
    step = {"tool": "terminal", "preview": line, "state": "done", "seq": 1}
    refused = {"approval_id": "ap-1", "command": line, "outcome": "denied"}
    bridge.sql("UPDATE a2a_task SET steps = ?, refused_approvals = ?", json.dumps([step]), json.dumps([refused]))
    bridge.sql("UPDATE a2a_taskevent SET name = 'approval_requested', detail = ? WHERE id = 1", f"risky: {line}")
    bridge.run("migrate")
    stored = str(rows_of(bridge))
    assert "API_TOKEN=" in stored and "tangerine" not in stored


def rows_of(bridge):
    rows = {}
    for (table,) in bridge.sql("SELECT name FROM sqlite_master WHERE type = 'table'"):
        if not table.startswith(("sqlite_", "django_", "auth_permission", "live_")):
            columns = [name for (name,) in bridge.sql("SELECT name FROM pragma_table_info(?)", table)]
            found = bridge.sql(f"SELECT * FROM {table} ORDER BY rowid")
            rows[table] = [dict(zip(columns, row, strict=True)) for row in found]
    return rows


def test_a_command_that_only_looks_migrates_no_file(recording):
    bridge = recording.bridge
    put(bridge.home / "sandbox" / "guard-7", b"held by the older server, which still runs")
    put(bridge.home / "logs" / "server.log", "keeper asks to run: API_TOKEN=tangerine make (http://127.0.0.1:1/)\n")
    before = {name: data for name, data in tree(bridge.home).items() if name != "db.sqlite3"}
    assert bridge.run("changes").stderr == ""
    assert {name: data for name, data in tree(bridge.home).items() if name in before} == before
