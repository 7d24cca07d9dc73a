"""A SQLite database that one of the owner's programs has open while a command uses it."""

import os
import time

import pytest

from tests.support.processes import eventually
from tests.tools.undo.test_databases import held_open, rows, run
from tools.witness import testimony
from tools.witness.tracker import MOMENT_SECONDS

pytestmark = pytest.mark.needs("landlock", "bwrap")


def sql(statement, then=""):
    code = f"import sqlite3; c = sqlite3.connect('app.db'); c.executescript('{statement}'); {then}c.close()"
    return f'python3 -c "{code}"'


def until_settled(sh, name):
    """Wait until the witness has settled a file. By then it has looked at all that the command opened before."""

    def touches():
        every = (testimony.read(sh.server.home, folder.name) for folder in sh.server.home.glob("witness/*"))
        return [touch for each in every for touch in each.touches_of(str(sh.folder / name))]

    eventually(lambda: any(not touch.is_open for touch in touches()), f"the witness to settle {name}")


@pytest.fixture(params=[0, 2_000_000], ids=["small", "large"])
def database(sh, request):
    tables = "CREATE TABLE t (x)", f"CREATE TABLE filler AS SELECT zeroblob({request.param})"
    run(sh.folder / "app.db", "PRAGMA journal_mode=WAL", *tables, "INSERT INTO t VALUES (1)")
    return sh.folder / "app.db"


def test_deleted_rows_come_back_once_the_owners_program_has_closed(sh, database):
    with held_open(database):
        run(database, "INSERT INTO t VALUES (2)")
        reply = sh(sql("DELETE FROM t"))
        assert sh.files(reply) == {"app.db-wal": "update"}
        assert "is open in a program" in sh.client.call("undo_patch", change_id=reply["change_id"]).text
    assert rows(database) == []
    sh.undo(reply)
    assert rows(database) == [1, 2]


def test_reading_is_no_change(sh, database):
    with held_open(database):
        run(database, "INSERT INTO t VALUES (2)")
        reply = sh(sql("SELECT * FROM t"))
    assert reply["exit_code"] == 0
    assert "change_id" not in reply


def test_a_reader_that_closes_last_is_not_blamed_for_the_owners_rows(sh, database):
    with held_open(database):
        then = "open('own', 'w').close(); print('ready', flush=True); input(); "
        reply = sh.until_it_reads(sql("SELECT * FROM t", then))
        run(database, "INSERT INTO t VALUES (2)")
        until_settled(sh, "own")
    reply = sh.go_on(reply, chars="\n")
    assert sh.files(reply) == {"own": "add"}
    assert "only the owner can undo them" in reply["note"]
    sh.undo(reply)
    assert rows(database) == [1, 2]
    [(unknown,)] = sh.server.sql("SELECT max(id) FROM tools_change WHERE cause = 'unknown'")
    sh.server.run("undo", unknown, "--path", os.path.realpath(database))
    assert rows(database) == [1]


def test_a_file_that_the_command_keeps_open_beside_the_owners_program_is_not_its_own(sh):
    with (sh.folder / "data").open("ab", buffering=0) as file:
        reply = sh.until_it_reads("{ echo ready; read; touch own; read; } 3>>data")
        file.write(b"the owner's")
        time.sleep(MOMENT_SECONDS)
        sh.go_on(reply, chars="\n", yield_time_ms=0)
        until_settled(sh, "own")
        reply = sh.go_on(reply, chars="\n")
    assert sh.files(reply) == {"own": "add"}
    assert "only the owner can undo them" in reply["note"]
