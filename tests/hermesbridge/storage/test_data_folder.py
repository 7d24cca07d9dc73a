"""A data folder that is replaced, copied, backed up, restored or upgraded."""

import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing

import httpx
import pytest

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.storage import backups, copies, data_folder, database
from tests.releases.recording import Recording
from tests.support.bridge import Bridge, Client
from tests.support.molecule import switch_on
from tests.support.processes import PATIENCE, eventually, is_alive
from tests.support.workers import Agents
from tools.changes import journal
from tools.models import Change
from tools.patches import apply

HANGS = "import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(170)\n"


@pytest.fixture
def busy(bridge):
    """A server with a client, whose command and worker run until they are ended."""
    (project := bridge.folder / "project").mkdir()
    (program := bridge.folder / "hangs").write_text(f"#!{sys.executable} -S\n{HANGS}", encoding="utf-8")
    program.chmod(0o700)
    bridge.configure(read_only=False, allow_patch=True, allow_exec=True, agents_enabled=True, hermes_bin=str(program))
    bridge.add_root(project)
    bridge.add_rule(str(program), sandbox=False)
    bridge.project, bridge.user = project, bridge.start().client("--allow", "workbench,workers,delegate")
    assert bridge.user.call("exec_command", cmd=str(program), yield_time_ms=100).json["session_id"]
    [(mark,)] = eventually(lambda: bridge.sql("SELECT mark FROM tools_process WHERE mark != ''"), "the command")
    agents = Agents(bridge.user)
    bridge.worker = agents.spawn("Wait")
    output = eventually(lambda: agents("status", bridge.worker).json["output"], "the worker's pid")
    bridge.pids = [int(mark.partition(":")[0]), int(output)]
    yield bridge
    if not bridge.process.stdout.closed:
        agents("finish", bridge.worker, kill=True)


def exit_code(bridge):
    bridge.process.communicate(timeout=PATIENCE)
    return bridge.process.returncode


def test_a_server_whose_folder_is_replaced_ends_with_all_that_it_started(busy):
    shutil.copytree(busy.home, copy := busy.folder / "copy")
    busy.home.rename(busy.folder / "aside")
    copy.rename(busy.home)
    busy.configure(read_only=True)
    with pytest.raises((AssertionError, httpx.TransportError)):  # It is refused, or nothing listens any more.
        busy.user.call("write_file", path="late.txt", content="new")
    assert exit_code(busy) == 1
    assert "was moved or replaced while the server ran" in (busy.folder / "stderr.log").read_text(encoding="utf-8")
    assert not any(map(is_alive, busy.pids)) and not (busy.project / "late.txt").exists()
    assert busy.sql("SELECT ended_at FROM tools_process") == [(None,)], "The old server wrote to the new database."
    assert busy.sql("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("how", ["the folder is deleted", "the log is deleted", "a backup is written over it"])
def test_a_server_ends_whichever_way_its_database_goes(bridge, how):
    bridge.start()
    if how == "the folder is deleted":
        shutil.rmtree(bridge.home.rename(bridge.folder / "trash"))  # In one step, since the server still writes there.
    elif how == "the log is deleted":
        (bridge.home / "db.sqlite3-wal").unlink()
    else:
        bridge.run("backup", backup := bridge.folder / "backup")
        with closing(sqlite3.connect(backup / "db.sqlite3")) as old, closing(sqlite3.connect(bridge.database)) as live:
            old.backup(live)
    assert exit_code(bridge) == 1
    assert bridge.home.exists() == (how != "the folder is deleted")


def test_a_copy_leaves_the_originals_server_command_and_worker_alone(busy, tmp_path):
    with closing(Bridge(tmp_path, busy.home)) as copy:
        assert "not running" in copy.run("status").stdout and "not running" in copy.run("stop").stdout
        assert "already ended" in copy.run("processes", "stop", 1).stdout
        agents = Agents(Client(copy.start(), busy.user.name))
        assert "data_restored" in agents("status", busy.worker).text
        assert not agents("finish", busy.worker, kill=True).is_error
        copy.run("config", "set", "read_only", "true")
    assert all(map(is_alive, busy.pids)) and busy.url in busy.run("status").stdout


def test_a_restored_backup_sends_nothing_again_and_can_undo(busy, tmp_path):
    assert busy.user.call("write_file", path="kept.txt", content="new").json["ok"]
    with closing(switch_on(busy)) as runtime:
        runtime.go_down()
        eventually(runtime.is_healthy, "the listener")
        runtime.send("Answered")
        busy.sql("UPDATE a2a_task SET cancel_requested = 1 WHERE kind = 'molecule'")
        eventually(lambda: busy.sql("SELECT 1 FROM molecule_delivery"), "a reply that waits")
        runtime.send("Queued")
        busy.sql(
            "INSERT INTO hermesbridge_approval (public_id, source, client, command, folder, reason, rights, rule, "
            "links, outlives_server, asked_at, lapses_at, state, choice, answered_by, note) VALUES ('ap-1', 'hermes', "
            "'c', 'rm', '', '', '[]', '', '{}', 1, datetime(), datetime('now', '1 hour'), 'waiting', 'approve', '', '')"
        )
        busy.run("backup", backup := tmp_path / "backup")
        busy.configure(molecule_enabled=False)
    assert [path for path in (backup, *backup.rglob("*")) if path.stat().st_mode & 0o077] == []
    (busy.project / "later.txt").write_text("The owner's", encoding="utf-8")

    with closing(Bridge(tmp_path, backup)) as restored:
        client = Client(restored.start(), busy.user.name)
        assert restored.sql("SELECT kind, state, prompt FROM a2a_task ORDER BY id") == [
            ("worker", "failed", ""),
            ("molecule", "canceled", ""),
            ("molecule", "outcome_unknown", ""),
        ]
        assert restored.sql("SELECT status FROM molecule_delivery") == [("failed",), ("failed",)]
        assert restored.sql("SELECT state FROM hermesbridge_approval") == [("withdrawn",)]
        assert restored.sql("SELECT * FROM tools_checkpoint") == []
        assert client.call("undo_patch").json["ok"]
    assert os.listdir(busy.project) == ["later.txt"] and all(map(is_alive, busy.pids))


def test_a_folder_that_is_renamed_or_given_other_modes_is_still_the_original(owner, monkeypatch):
    copies.mark_as_original()
    (owner.home / copies.FILE).chmod(0o400)
    moved = owner.home.rename(owner.folder / "moved")
    monkeypatch.setenv("HERMESBRIDGE_HOME", str(moved))
    assert not copies.is_copy()
    shutil.copytree(moved, owner.home)
    shutil.rmtree(moved)
    shutil.copytree(owner.home, moved)
    assert copies.is_copy()


def test_the_databases_of_a_backup_are_of_one_moment(owner):
    files, done = [data_folder.database(), data_folder.folder("undo") / "store.sqlite3"], threading.Event()

    def run(file, statement):
        with closing(sqlite3.connect(file, timeout=20)) as opened, opened:
            opened.execute("PRAGMA synchronous=OFF")
            return opened.execute(statement).fetchall()

    def change():
        while not done.wait(0.002):
            with data_folder.lock("patch"):
                for file in files:
                    run(file, "INSERT INTO changes VALUES (zeroblob(5000))")

    for file in files:
        run(file, "PRAGMA journal_mode=WAL")
        run(file, "CREATE TABLE changes (data)")
    (writer := threading.Thread(target=change)).start()
    try:
        for number in range(3):
            backups.write(backup := owner.folder / f"backup{number}")
            main, store = (run(backup / file.relative_to(owner.home), "SELECT count(*) FROM changes") for file in files)
            assert main == store
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("user", "exists already"),
        ("data/copy", "inside the data folder"),
        ("link/copy", "inside the root"),
        ("user/file/copy", "could not be written"),
    ],
)
def test_a_backup_overwrites_nothing_and_goes_where_no_client_reads(owner, place, cause):
    owner.write(owner.user / "file", "kept")
    (project := owner.folder / "project").mkdir()
    (owner.folder / "link").symlink_to(project)
    owner.run("root", "add", project, "--read-only")
    with pytest.raises(BridgeError, match=cause):
        owner.run("backup", owner.folder / place)
    assert os.listdir(owner.user) == ["file"] and os.listdir(project) == []


def test_the_backups_of_upgrades_are_bounded(owner, monkeypatch):
    monkeypatch.setattr(backups, "MAX_PART_BYTES", 1000)
    owner.write(owner.home / "undo/large", "x" * 1001)
    owner.write(owner.home / "tokens/small", "x")
    for applied in (1, 2, 3, 4, 4, 4):
        backups.take_before_migrating(applied)
    kept = sorted((owner.home / "upgrades").iterdir())
    assert [folder.name[-1] for folder in kept] == ["2", "3", "4"]
    assert sorted(os.listdir(kept[-1])) == ["db.sqlite3", "secret_key", "tokens"]
    monkeypatch.setattr(backups, "MAX_UPGRADES_BYTES", 1)
    backups.take_before_migrating(5)
    assert [name[-1] for name in os.listdir(owner.home / "upgrades")] == ["5"]


@pytest.mark.slow
@pytest.mark.new_interpreter
@pytest.mark.needs("prlimit")
def test_an_upgrade_waits_for_room_for_its_backup(tmp_path):
    with closing(Bridge(tmp_path)) as bridge:
        Recording("0.1.1", bridge).restore_files()
        before = bridge.sql("SELECT * FROM django_migrations")
        bridge.command = ("prlimit", "--fsize=100000", *Bridge.command)
        refused = bridge.run("config", "set", "paused", "true", check=False).stderr
        assert "is not upgraded" in refused and "Free some disk space" in refused
        assert bridge.sql("SELECT * FROM django_migrations") == before and not os.listdir(bridge.home / "upgrades")

        bridge.command = Bridge.command
        bridge.run("migrate")
        assert bridge.sql("PRAGMA auto_vacuum") == [(2,)]
        [bridge.database] = bridge.home.glob("upgrades/*/db.sqlite3")
        assert bridge.sql("SELECT * FROM django_migrations") == before


def test_the_database_shrinks_after_retention(bridge):
    bridge.sql("CREATE TABLE deleted AS SELECT zeroblob(10000000)")
    bridge.sql("DROP TABLE deleted")
    assert bridge.database.stat().st_size > 10_000_000
    bridge.start()
    eventually(lambda: bridge.database.stat().st_size < 2_000_000, "the file to shrink")


@pytest.mark.parametrize("settled", [True, False])
def test_a_copied_journal_counts_only_if_the_original_has_not_settled_it(owner, tool_caller, monkeypatch, settled):
    (project := owner.folder / "project").mkdir()
    owner.run("root", "add", project)
    config.change({"read_only": False, "allow_patch": True})
    client = tool_caller("workbench")
    with monkeypatch.context() as crash, pytest.raises(SystemExit):
        crash.setattr(Change, "save", lambda *_, **__: sys.exit())
        apply.apply(clients.active()[client.client.pk], "--- /dev/null\n+++ b/added\n@@\n+new\n")
    if settled:
        journal.settle(journal._read(journal.journal_file()), stands=True)
    copies.mark_as_original()
    (owner.home / copies.FILE).unlink()
    database.prepare()
    journal.recover()
    assert os.listdir(project) == ["added"] * settled


def test_nothing_is_written_beside_the_server_of_a_version_that_lacks_a_migration(bridge):
    bridge.start()
    bridge.sql("DELETE FROM django_migrations WHERE id = (SELECT max(id) FROM django_migrations WHERE app = 'a2a')")
    refused = bridge.run("config", "set", "paused", "true", check=False)
    assert refused.returncode == 1 and " stop`, then try again" in refused.stderr
    assert bridge.sql("SELECT paused FROM hermesbridge_bridgesettings") == [(False,)]
