"""Undo replaces no file under a program that writes it, and never mixes the files of a database."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.support.files import put, tree
from tools.fs.open_files import OpenFiles


def run(path, *statements, then_dies=False):
    """Run SQL in a program of its own. One that dies leaves its log behind."""
    code = "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); "
    code += "os._exit(0)" if then_dies else "c.close()"
    subprocess.run([sys.executable, "-ISc", code, path, ";".join(statements)], check=True)


def rows(path):
    with closing(sqlite3.connect(path)) as connection:
        return [row for (row,) in connection.execute("SELECT * FROM t")]


@contextmanager
def held_open(path):
    """Have a program keep a database open, and then close it without a write."""
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM t').fetchall(); "
    code += "print(); input(); c.close()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uISc", code, path], **pipes) as program:
        program.stdout.readline()
        yield
        program.communicate(b"\n")


@pytest.fixture
def database(root):
    run(root / "app", "PRAGMA journal_mode=WAL", "CREATE TABLE t (x)", "INSERT INTO t VALUES (1)")
    return root / "app"


@pytest.mark.parametrize("has_leases", [True, False])
def test_a_database_goes_back_only_once_it_is_closed(database, client, command, monkeypatch, has_leases):
    if not has_leases:
        monkeypatch.setattr(OpenFiles, "_refuses_a_lease", lambda *_, **__: None)
    with command():
        run(database, "DELETE FROM t")
    with closing(sqlite3.connect(f"file:{database}?immutable=1", uri=True)) as reader:
        reader.execute("SELECT * FROM t")
        assert f"{database} is open in a program" in client.refusal("undo_patch").message
    client("undo_patch")
    assert rows(database) == [1]


def test_rows_deleted_through_the_log_come_back_once_the_program_has_closed(database, client, command):
    with held_open(database):
        with command():
            run(database, "DELETE FROM t")
        assert "is open in a program" in client.refusal("undo_patch").message
    undone = client("undo_patch")
    assert rows(database) == [1]
    client("undo_patch", change_id=undone["undo_id"])
    assert rows(database) == []


def test_changes_through_the_log_go_back_together_across_a_restart_of_the_program(database, client, command):
    with held_open(database):
        run(database, "INSERT INTO t VALUES (2)")
        with command() as first:
            run(database, "DELETE FROM t")
    with held_open(database), command():
        run(database, "INSERT INTO t VALUES (3)")
    client("undo_patch", change_id=first.change_id, since=True)
    assert rows(database) == [1, 2]


def test_a_database_that_was_written_since_stays_and_the_earlier_one_can_be_had_too(root, database, client, command):
    with held_open(database):
        with command():
            run(database, "DELETE FROM t")
        run(database, "INSERT INTO t VALUES (2)")
    assert "rename it" in client.refusal("undo_patch", paths=["app"]).message
    database.rename(root / "newer")
    assert client.refusal("undo_patch").code == "file_changed"
    client("undo_patch", paths=["app"])
    assert (rows(database), rows(root / "newer")) == ([1], [2])


def test_reading_a_database_is_no_change_but_a_file_that_is_only_named_so_is(root, database, command):
    with command() as ran:
        run(database, "SELECT * FROM t", then_dies=True)
        put(root / "notes-shm")
    assert (root / "app-shm").exists()
    assert [file["path"] for file in ran.files] == [str(root / "notes-shm")]


def test_a_database_and_its_log_go_back_together(database, client, command):
    run(database, "INSERT INTO t VALUES (2)", then_dies=True)
    with command():
        run(database, "DELETE FROM t")
    client("undo_patch", paths=["app"])
    assert rows(database) == [1, 2]


def test_an_old_log_is_not_put_beside_a_newer_database(root, database, client, command):
    run(database, "INSERT INTO t VALUES (2)", then_dies=True)
    with command():
        (root / "app-wal").unlink()
    run(database, "INSERT INTO t VALUES (3)")
    assert "has been written since" in client.refusal("undo_patch").message
    assert rows(database) == [1, 3]


def test_an_old_database_is_not_put_beside_a_newer_log(database, client, command):
    with command():
        run(database, "DELETE FROM t")
    run(database, "INSERT INTO t VALUES (3)", then_dies=True)
    assert "has been written since" in client.refusal("undo_patch").message
    assert rows(database) == [3]


def test_any_file_that_is_being_written_stays_and_one_that_is_only_read_does_not(root, client, command):
    with command():
        log, notes = put(root / "dev.log"), put(root / "notes")
    with log.open("ab"), notes.open("rb"):
        assert client("undo_patch", skip_conflicts=True)["conflicts"] == ["dev.log"]
    assert set(tree(root)) == {"dev.log"}
