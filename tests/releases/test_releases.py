"""The two promises, held against what each earlier version recorded with `make release`."""

import ast
import json

import pytest

from tests.releases.names import public_names
from tests.releases.record import CODEX
from tests.releases.recording import RELEASES, Recording, answers
from tests.support.bridge import Bridge, Client
from tests.support.processes import eventually

each_release = pytest.mark.parametrize("version", [file.parent.name for file in sorted(RELEASES.glob("*/names.txt"))])

SAFER_DEFAULTS = {"setting molecule_shared_conversation = true": "setting molecule_shared_conversation = false"}
"""Defaults that have changed on purpose. The changelog has each."""
SAFER_VALUES = {("molecule_moleculesettings", "molecule_shared_conversation"): False}
"""What migrations make of these stored values, by table and column."""


@each_release
def test_every_public_name_is_still_offered(version):
    offered_then = (RELEASES / version / "names.txt").read_text(encoding="utf-8").splitlines()
    offered_then = [SAFER_DEFAULTS.get(line, line) for line in offered_then]
    (names_then, required_then), (names, required) = split(offered_then), split(public_names())
    assert names_then - names == set()
    # An argument may become optional, but none may become required.
    assert {name: required[name] for name in required_then if not required[name] <= required_then[name]} == {}


def split(lines):
    """Give the names, and the required arguments of those that are commands or tools."""
    parts = [line.partition(" requires ") for line in lines]
    return {name for name, _, _ in parts}, {name: set(ast.literal_eval(listed)) for name, _, listed in parts if listed}


@pytest.fixture
def recording(version, tmp_path):
    recording = Recording(version, Bridge(tmp_path))
    recording.restore_files()
    yield recording
    recording.bridge.close()


@each_release
def test_its_data_folder_opens_whole_and_goes_on_working(recording, version, dead_url):
    bridge = recording.bridge
    before = rows_of(bridge)
    for (table, column), value in SAFER_VALUES.items():
        for row in before[table]:
            row[column] = value
    bridge.run("migrate")
    assert_holds(rows_of(bridge), before)
    unbounded = version.startswith("0.1")  # Rules had no such terms then, and keep the reach that they had.
    assert bridge.sql("SELECT command, read_protected, git_config FROM tools_rule") == [("echo", unbounded, unbounded)]

    bridge.configure(hermes_api_url=dead_url, hermes_api_key="k" * 16)
    told_then = json.loads(recording.read("answers.json").replace("@HERMES@", dead_url))
    assert_holds(answers(bridge.start()), told_then)

    keeper = Client(bridge, "keeper")
    repeated = keeper.call("hermes_chat", message="Hello", conversation_key="kept", idempotency_key="first").json
    assert (repeated["deduplicated"], repeated["result"]) == (True, "echo: Hello")
    assert keeper.call("undo_patch").json["ok"]
    assert (bridge.folder / "project" / "notes.txt").read_text(encoding="utf-8") == "Café at nine\n"
    bridge.run("rollback", "--apply")
    assert (bridge.folder / "user" / ".codex" / "config.toml").read_text(encoding="utf-8") == CODEX


@each_release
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


def assert_holds(now, then, place=""):
    """A mapping may have gained keys. Nothing else may differ."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{place}/{key} is gone"
            assert_holds(now[key], value, f"{place}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}/{index}")
    else:
        assert now == then, place
