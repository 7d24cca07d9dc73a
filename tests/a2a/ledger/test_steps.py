"""A task's page shows every step of Hermes's transcript, and marks those that went wrong."""

import json
import sqlite3
from contextlib import closing

from a2a import hermes_db
from a2a.admin import steps
from hermesbridge.lib.text import digest


def steps_of(home, results, before=0):
    rows = [("user", "Go", None, None)]
    for number, result in enumerate(results):
        asked = {"id": f"c{number}", "function": {"name": "terminal", "arguments": f'{{"command": "echo {number}"}}'}}
        rows += [("assistant", "", None, json.dumps([asked])), ("tool", json.dumps(result), f"c{number}", None)]
    rows += [("user", "[System: Continue now.]", None, None), ("assistant", "Done.", None, None)]
    rows += [("user", "The next turn", None, None), ("assistant", "Not this.", None, None)]
    return steps_in(home, [("s", *row) for row in rows], before)


def steps_in(home, rows, before=0, sessions=()):
    with closing(sqlite3.connect(home / "state.db")) as database, database:
        database.executescript(
            "DROP TABLE IF EXISTS messages;"
            "CREATE TABLE IF NOT EXISTS sessions (id, parent_session_id, end_reason, model_config, source);"
            "CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, tool_call_id, tool_calls)"
        )
        database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?)", rows)
        database.executemany("INSERT INTO sessions VALUES (?, ?, ?, ?, NULL)", sessions)
    return [steps.shown(line) for line in hermes_db.turn_after(home, "s", 0, digest("Go"), before).steps]


def test_the_latest_steps_come_first_and_the_earlier_ones_when_asked_for(tmp_path):
    results = [{"output": "fine", "exit_code": 0}] * (hermes_db.MAX_STEPS + 9)
    latest = steps_of(tmp_path, results)
    assert (latest[0].number, latest[-1].subject) == (12, "Done.")
    earlier = steps_of(tmp_path, results, before=12)
    assert [step.subject for step in earlier] == [f"echo {number}" for number in range(11)]
    assert earlier[-1].answer == "output: fine\nexit code: 0"


def test_a_step_that_failed_or_was_denied_says_so_however_long_its_output(tmp_path):
    results = [
        {"output": "x\n" * 20_000, "exit_code": 2},
        {"error": "No such file"},
        {"error": "It was denied", "code": "approval_denied"},
        {"output": "error", "exit_code": 0, "error": None},
    ]
    assert [step.fault for step in steps_of(tmp_path, results)[:4]] == ["Exit code 2", "Failed", "Denied", ""]


def said(session, role, text):
    return (session, role, text, None, None)


def ran(session, name):
    asked = json.dumps([{"id": name, "function": {"name": "terminal", "arguments": name}}])
    return [(session, "assistant", "", None, asked), (session, "tool", "fine", name, None)]


def test_steps_go_on_in_a_successor_without_its_copies_or_a_subagents_rows(tmp_path):
    sessions = [
        ("s", None, "compression", None),
        ("next", "s", None, "{}"),
        ("sub", "s", None, '{"_delegate_from": 1}'),
    ]
    rows = [said("s", "user", "Go"), *ran("s", "one"), *ran("sub", "other"), *ran("s", "two")]
    rows += [said("next", "user", "Go"), said("next", "user", "[CONTEXT COMPACTION]"), *ran("next", "two")]
    rows += [*ran("next", "three"), said("next", "user", "Go"), *ran("next", "sent again")]
    subjects = [step.subject for step in steps_in(tmp_path, rows, sessions=sessions)]
    assert subjects == ["one", "two", hermes_db.COMPRESSED, "three"]


def test_steps_that_cannot_be_followed_past_a_compression_say_so(tmp_path):
    rows = [said("s", "user", "Go"), *ran("s", "one"), said("s", "user", "[CONTEXT SUMMARY]"), *ran("s", "two")]
    assert [step.subject for step in steps_in(tmp_path, rows)] == ["one", hermes_db.LOST_IN_COMPRESSION]
