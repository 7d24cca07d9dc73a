"""The owner's view from the terminal: help, tasks, processes and the audit trail."""

import json
import os
import re
import subprocess

import pytest

from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.management import help_text
from hermesbridge.models import AuditRecord
from tests.support.approvals import stored_request
from tests.support.processes import PATIENCE
from tests.support.records import fill

HOSTILE = "a\x1b]0;title\x07\x1b[2K\r\x9b\u202eb"


def test_help_lists_the_bridges_commands_and_djangos_on_request():
    short, whole = help_text.asked_for([]), help_text.asked_for(["help", "--all"])
    listed = dict(re.findall(r"^  (\w+) +(.+)$", short, re.MULTILINE))
    assert {"stdio", "runserver", "approve", "tasks", "processes", "audit", "root"} <= listed.keys()
    assert all(purpose.endswith(".") and len(purpose) <= 100 for purpose in listed.values()), listed
    assert ("makemigrations" in short, "makemigrations" in whole) == (False, True)
    assert (help_text.asked_for(["--help"]), help_text.asked_for(["help", "tasks"])) == (short, "")
    with pytest.raises(BridgeError, match="Did you mean approve"):
        help_text.require_known("aprove")


@pytest.mark.parametrize("command", ["approvals", "tasks", "tasks show", "processes", "audit"])
def test_outside_text_is_printed_as_text_and_kept_whole_in_json(owner, command):
    fill(HOSTILE)
    stored_request(HOSTILE)
    words = command.split() + [Task.objects.first().public_id[:11]] * command.endswith("show")
    for_people, for_programs = owner.run(*words), owner.run(*words, "--json")
    assert "a\\u001b]0;title\\u0007\\u001b[2K\\u000d\\u009b\\u202eb" in for_people
    assert (for_people + for_programs).replace("\n", "").isprintable()
    assert json.dumps(HOSTILE) in for_programs


@pytest.mark.parametrize("command", ["approvals", "tasks", "processes"])
def test_an_empty_list_is_a_sentence_or_an_empty_json_list(owner, command):
    assert (owner.run(command).endswith(".\n"), json.loads(owner.run(command, "--json"))) == (True, [])


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("tasks show bt-", "task_not_found"),
        ("tasks cancel bt-zzz", "task_not_found"),
        (f"processes stop {10**30}", "process_not_found"),
        ("audit --client nobody", "client_not_found"),
    ],
)
def test_a_wrong_name_is_refused(owner, command, code):
    fill("text")
    with pytest.raises(BridgeError) as caught:
        owner.run(*command.split())
    assert caught.value.code == code


def test_an_old_unfinished_task_is_listed_and_can_be_cancelled_with_no_server(owner):
    fill("text")
    newest, oldest = Task.objects.all()
    Task.objects.filter(pk=oldest.pk).update(state="queued", hermes_id="", error_code="")
    listed = json.loads(owner.run("tasks", "--json", "--limit", 1))
    assert [(task["id"], task["client"]) for task in listed] == [(str(newest), "filled"), (str(oldest), "filled")]
    assert "before it was sent" in owner.run("tasks", "cancel", oldest)
    assert json.loads(owner.run("tasks", "--json", "show", oldest))["state"] == "canceled"
    assert "already ended" in owner.run("tasks", "cancel", oldest)


def test_audit_filters_and_puts_the_newest_last(owner):
    for client, outcome in (("a", "ok"), ("b", "paused"), ("a", "read_only")):
        AuditRecord.objects.create(client=client, tool="read", outcome=outcome, duration_ms=1)

    def outcomes(*flags):
        return [json.loads(line)["outcome"] for line in owner.run("audit", "--json", *flags).splitlines()]

    assert outcomes() == ["ok", "paused", "read_only"]
    assert outcomes("--refused") == outcomes("--limit", 2) == ["paused", "read_only"]
    assert outcomes("--client", "a") == ["ok", "read_only"]


def test_audit_follows_until_its_reader_leaves_and_a_closed_pipe_is_no_error(bridge):
    def record(tool):
        columns = "at, client, tool, subject, outcome, duration_ms"
        bridge.sql(f"INSERT INTO hermesbridge_auditrecord ({columns}) VALUES ('2026-01-01', 'a', ?, '', 'ok', 1)", tool)

    record("first")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": bridge.env}
    with subprocess.Popen([*bridge.command, "audit", "--follow", "--json"], **pipes) as follower:
        try:
            assert json.loads(follower.stdout.readline())["tool"] == "first"
            record("second")
            assert json.loads(follower.stdout.readline())["tool"] == "second"
            follower.stdout.close()
            record("third")
            assert (follower.wait(PATIENCE), follower.stderr.read()) == (0, b"")
        finally:
            follower.kill()

    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*bridge.command, "help"], **pipes | {"stdout": writing}, timeout=PATIENCE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "\\u001b" in bridge.run("root", "add", "/no/\x1b[2Ksuch", check=False).stderr
