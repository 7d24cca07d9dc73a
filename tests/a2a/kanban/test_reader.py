"""A board that is read while Hermes makes its tables."""

import sqlite3
from contextlib import closing

import pytest

from a2a.kanban.reader import BoardDatabase
from hermesbridge.errors import BridgeError


def test_a_board_that_lacks_tables_is_empty_until_it_has_a_card(tmp_path):
    board = BoardDatabase("default", tmp_path / "kanban.db")
    with closing(sqlite3.connect(board.database, isolation_level=None)) as database:
        database.execute("CREATE TABLE tasks (id, title, body, assignee, status, created_at, result)")
        assert (board.counts(), board.cards("", 10)) == ({}, [])
        database.execute("INSERT INTO tasks (id) VALUES ('t_1')")
        with pytest.raises(BridgeError, match="no table task_runs"):
            board.counts()
