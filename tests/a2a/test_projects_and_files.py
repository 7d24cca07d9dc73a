"""What a task may be given, and what it shows while it waits. Nothing is sent to Hermes."""

import asyncio
import json

import pytest

from a2a.dispatch import cancellation, corrections
from a2a.dispatch.corrections import Fate
from a2a.gateway import transcript
from a2a.ledger import attachments, queries, transitions
from a2a.ledger.states import Outcome, State
from a2a.models import Task
from hermesbridge import config
from hermesbridge.models import Group
from hermesbridge.storage import data_folder
from tools.models import Root


@pytest.fixture
def root(owner, tmp_path):
    (root := tmp_path.resolve() / "root").mkdir()
    Root.objects.create(path=str(root), resolved=str(root))
    (root / "notes.txt").write_bytes(b"first")
    return root


@pytest.fixture
def coder(root, tool_caller):
    return tool_caller(Group.DELEGATE, Group.WORKBENCH)


def ask(caller, **arguments):
    return caller("hermes_chat", **{"message": "Hello.", "mode": "async"} | arguments)


def refused(caller, **arguments):
    return caller.refusal("hermes_chat", message="Hello.", mode="async", **arguments).code


def copies():
    return [file.read_bytes() for file in sorted(data_folder.path().glob("attachments/*/*"))]


def accepted(shown):
    task = Task.objects.get(public_id=shown["bridge_task_id"])
    transitions.record_intent(task, "runs", 0)
    transitions.record_acceptance(task, f"run_{task.pk}")
    return task


def test_only_what_a_client_could_read_is_attached(coder, root, tool_caller):
    (root / ".env").write_text("KEY=1")
    (root.parent / "outside.txt").write_text("private")
    (root / "link.txt").symlink_to(root.parent / "outside.txt")
    (root / "half.bin").write_bytes(bytes(attachments.MAX_BYTES // 2 + 1))
    for paths, code in [
        (["notes.txt", ".env"], "protected_path"),
        (["../outside.txt"], "outside_roots"),
        (["link.txt"], "outside_roots"),
        (["missing.txt"], "not_found"),
        (["."], "unreadable"),
        (["half.bin"] * 2, "too_large"),
        (["notes.txt"] * 11, "too_large"),
    ]:
        assert refused(coder, attachments=paths) == code
        assert coder.refusal("quick_task", task="Hurry.", attachments=paths).code == code
    assert refused(tool_caller(Group.DELEGATE), attachments=["notes.txt"]) == "not_allowed"
    assert (Task.objects.count(), copies()) == (0, [])


def test_attachments_count_in_a_repeat_and_are_erased_when_the_task_ends(coder, root):
    first = ask(coder, attachments="notes.txt", idempotency_key="k")
    assert first["attachments"] == [{"name": "1-notes.txt", "size": 5}]
    assert ask(coder, attachments=["notes.txt"], idempotency_key="k")["deduplicated"]
    quick = coder("quick_task", task="Hurry.", attachments=["notes.txt"])
    assert coder("quick_task", task="Hurry.", attachments=["notes.txt"])["task_id"] == quick["task_id"]
    (root / "notes.txt").write_bytes(b"other")
    assert refused(coder, attachments=["notes.txt"], idempotency_key="k") == "idempotency_conflict"
    assert refused(coder, idempotency_key="k") == "idempotency_conflict"
    assert sorted(copies()) == [b"first", b"first"]
    coder("hermes_task_cancel", task_id=quick["task_id"])
    assert coder("quick_task", task="Hurry.", attachments=["notes.txt"])["task_id"] != quick["task_id"]

    task = accepted(first)
    transitions.end(task, Outcome.unknown("Hermes may still be reading it."))
    (data_folder.path() / "attachments" / "new-left-by-a-crash").mkdir()
    attachments.erase_leftovers()
    assert sorted(copies()) == [b"first", b"other"]
    transitions.end(task, Outcome(State.COMPLETED, "Done."))
    assert copies() == [b"other"]
    assert len(list(data_folder.path().glob("attachments/*"))) == 1


def test_one_client_cannot_fill_the_disk_with_attachments(coder, monkeypatch):
    monkeypatch.setattr(attachments, "MAX_HELD_BYTES", 9)
    ask(coder, attachments=["notes.txt"])
    assert refused(coder, attachments=["notes.txt"]) == "queue_full"
    assert (Task.objects.count(), copies()) == (1, [b"first"])


def test_a_conversation_remembers_its_project_for_as_long_as_the_client_may_use_it(coder, root):
    (project := root / "garden").mkdir()
    assert refused(coder, project_path=str(root.parent)) == "outside_roots"
    assert ask(coder, project_path="garden", conversation_key="c", idempotency_key="k")["project_path"] == str(project)
    assert refused(coder, project_path=".", conversation_key="c", idempotency_key="k") == "idempotency_conflict"
    assert ask(coder, conversation_key="c")["project_path"] == str(project)
    assert ask(coder)["project_path"] == str(root)
    project.rmdir()
    assert refused(coder, conversation_key="c") == "not_found"
    assert ask(coder, conversation_key="c", project_path=".")["project_path"] == str(root)


def test_a_task_whose_project_went_while_it_waited_is_not_sent(coder, root):
    (project := root / "garden").mkdir()
    task = Task.objects.get(public_id=ask(coder, project_path="garden")["bridge_task_id"])
    assert not asyncio.run(cancellation.cancel_if_forbidden(queries.fresh(task)))
    project.rmdir()
    assert asyncio.run(cancellation.cancel_if_forbidden(queries.fresh(task)))
    shown = coder("hermes_task_get", task_id=task.public_id)
    assert (shown["state"], "folder is gone" in str(shown["events"])) == ("canceled", True)


def test_no_correction_counts_as_on_its_way_once_its_turn_is_over(coder):
    task = accepted(ask(coder))
    for message in ("Taken.", "Overtaken.", "Answered late."):
        assert corrections.claim(task, message) == (Fate.UNCONFIRMED, False)
    assert corrections.record_answer(task, "Taken.", Fate.ACCEPTED) == Fate.ACCEPTED
    corrections._store_fates(task, {"Overtaken.": False})
    assert corrections.record_answer(task, "Overtaken.", Fate.ACCEPTED) == Fate.MISSED
    transitions.end(task, Outcome(State.FAILED, error_code="hermes_interrupted"))
    assert corrections.record_answer(task, "Answered late.", Fate.ACCEPTED) == Fate.UNCONFIRMED
    assert coder("hermes_task_get", task_id=task.public_id)["corrections"] == [
        {"state": "unconfirmed", "message": "Taken."},
        {"state": "missed", "message": "Overtaken."},
        {"state": "unconfirmed", "message": "Answered late."},
    ]


def test_the_terminal_shows_a_tasks_project_steps_corrections_and_files(owner, coder, root):
    task_id = ask(coder, project_path=str(root), attachments=["notes.txt"], conversation_key="c")["bridge_task_id"]
    behind = ask(coder, conversation_key="c")["bridge_task_id"]
    Task.objects.filter(public_id=task_id).update(
        steps=[{"tool": "terminal", "preview": "make", "state": "failed", "seq": 1}],
        corrections=[{"digest": "", "state": "missed", "message": "Use\nblue."}],
        files=[{"path": "/a/report.md", "action": "add"}],
        project_entered=False,
    )
    shown = " ".join(owner.run("tasks", "show", task_id).split())
    for words in (f"Project: {root}", "1-notes.txt", "words only", "failed terminal make", "missed Use", "add /a/"):
        assert words in shown
    assert task_id in owner.run("tasks", "show", behind)


def test_revoking_an_apps_sign_in_ends_the_tasks_that_it_began(coder):
    own, apps = (Task.objects.get(public_id=ask(coder)["task_id"]) for _ in range(2))
    Task.objects.filter(pk=apps.pk).update(oauth_grant_id=7)
    asyncio.run(cancellation.end_forbidden_tasks())
    assert [queries.fresh(task).state for task in (own, apps)] == ["queued", "canceled"]


@pytest.mark.heavy
def test_a_queued_task_says_what_it_waits_for_and_a_wait_gives_the_first_to_end(coder, tool_caller):
    config.change({"max_concurrent_tasks": 1})
    first = ask(coder, conversation_key="c", title="Weed the beds")
    running = accepted(first)
    behind, other = ask(coder, conversation_key="c"), ask(coder)
    assert running.public_id in behind["waiting_for"]
    assert "max_concurrent_tasks" in other["waiting_for"]
    assert [task["title"] for task in coder("hermes_tasks_list")["tasks"]] == [None, None, "Weed the beds"]

    ids = [running.public_id, other["bridge_task_id"]]
    assert coder("hermes_task_wait", task_ids=ids, timeout=1)["timed_out"]
    coder("hermes_task_cancel", task_id=ids[1])
    ended = coder("hermes_task_wait", task_ids=json.dumps(ids))
    assert (ended["bridge_task_id"], "waiting_for" in ended) == (ids[1], False)
    assert tool_caller(Group.DELEGATE).refusal("hermes_task_wait", task_ids=ids).code == "task_not_found"
    for names in ({}, {"task_id": ids[0], "task_ids": ids}):
        assert coder.refusal("hermes_task_wait", **names).code == "invalid_arguments"


def test_a_history_that_is_too_long_keeps_its_newest_whole_turns():
    history = [{"role": role, "content": f"{n} " + "é" * 500} for n in range(10) for role in ("user", "assistant")]
    assert transcript.trimmed(history, 100_000) == history
    notice, *kept = fitted = transcript.trimmed(history, 5500)
    assert (notice["content"], kept) == (transcript.TRIMMED, history[-4:])
    assert len(json.dumps(fitted, ensure_ascii=False).encode()) <= 5500
