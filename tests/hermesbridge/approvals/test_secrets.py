"""A secret in a command line is shown to the owner while the command waits, and is kept nowhere."""

import json
import sys

import pytest

from tests.releases.recording import Recording
from tests.support.approvals import waiting
from tests.support.bridge import Bridge
from tests.support.first_setup import Codex, set_up
from tests.support.processes import eventually

LINES = [
    "API_TOKEN=hunter2-a sh -c 'echo $API_TOKEN > made'",
    "echo -H 'Authorization: Bearer hunter2-bbbb' > header",
    "echo https://me:hunter2-c@example.com > address",
    "cat <<END | wc -c > size\nhunter2-d\nEND",
]


def files_with_a_secret(bridge):
    """The undo store has what the commands wrote to the project, and a backup is left whole."""
    files = [path for path in bridge.home.rglob("*") if path.is_file() and not {"undo", "upgrades"} & set(path.parts)]
    files += bridge.folder.glob("*.log")
    return [path.name for path in files if b"hunter2" in path.read_bytes()]


@pytest.mark.needs("landlock", "bwrap")
def test_no_record_log_or_notification_has_one(bridge):
    project, told = set_up(bridge), bridge.folder / "told.log"
    copy = f"import sys; open({str(told)!r}, 'a').write(sys.stdin.read())"
    bridge.run("config", "set", "notify_command", f'{sys.executable} -c "{copy}"')
    codex = Codex(bridge.start())
    for line in LINES:
        assert codex.run(line)["change_id"]
    assert (project / "made").read_bytes() == b"hunter2-a\n"
    assert "API_TOKEN=[secret] sh" in bridge.run("processes").stdout
    assert "API_TOKEN=[secret] sh" in bridge.run("audit").stdout

    replies = [codex.run(line, network=True, yield_time_ms=0) for line in LINES]
    requests = waiting(bridge)
    assert [request["command"] for request in requests] == LINES
    assert not requests[0]["can_approve_always"]
    bridge.run("approve", requests[0]["id"])
    assert codex.go_on(replies[0])["exit_code"] == 0
    bridge.run("deny", requests[1]["id"])
    codex.go_on(replies[2], kill=True)
    eventually(lambda: told.exists() and len(told.read_bytes().splitlines()) == len(LINES), "the notifications")
    bridge.kill()
    bridge.start()
    assert files_with_a_secret(bridge) == []


@pytest.mark.slow
def test_an_upgrade_erases_those_that_were_stored(tmp_path):
    recording = Recording("0.2.0", bridge := Bridge(tmp_path))
    recording.restore_files()
    for table, column in (
        ("hermesbridge_auditrecord", "subject"),
        ("tools_process", "command"),
        ("tools_change", "label"),
    ):
        assert bridge.sql(f"UPDATE {table} SET {column} = ? RETURNING id", LINES[0])
    bridge.sql(
        "INSERT INTO hermesbridge_approval (public_id, source, client, command, folder, reason, rights, rule, links, "
        "outlives_server, asked_at, lapses_at, state, choice, answered_by, note) "
        "VALUES ('ap-old', 'workbench', 'keeper', ?, "
        "'', '', '[]', '', '{}', 0, datetime(), datetime(), 'denied', 'deny', '', '')",
        LINES[3],
    )
    used = json.dumps([{"tool": "terminal", "preview": LINES[0], "state": "done", "seq": 1}])
    refused = json.dumps([{"approval_id": "ap-old", "command": LINES[1], "outcome": "denied"}])
    assert bridge.sql("UPDATE a2a_task SET steps = ?, refused_approvals = ? RETURNING id", used, refused)
    bridge.sql("UPDATE a2a_taskevent SET name = 'approval_requested', detail = ?", f"Dangerous: {LINES[2]}")
    (bridge.home / "logs").mkdir(exist_ok=True)
    logged = [f"WARNING keeper asks to run: {json.dumps(line)[1:-1]} (http://127.0.0.1:1/admin/)\n" for line in LINES]
    (bridge.home / "logs" / "server.log.1").write_text("".join(logged), encoding="utf-8")
    try:
        bridge.start()
        assert files_with_a_secret(bridge) == []
        assert "API_TOKEN=[secret] sh" in bridge.run("processes").stdout
        assert bridge.logs().count("asks to run") == len(LINES)
        settings = json.loads(bridge.run("config", "show", "--json").stdout)
        assert (settings["command_memory_megabytes"], settings["command_processes"]) == (0, 4096)
    finally:
        bridge.close()
