"""With no witness, the owner is asked once about a root of which undo cannot keep everything. On a real server."""

import os

import pytest

from tests.support.approvals import Asker, set_up_asking, waiting
from tests.support.files import put


@pytest.fixture(scope="module")
def served(new_bridge):
    bridge = new_bridge()
    bridge.project = set_up_asking(bridge)
    bridge.configure(witness_commands=False, undo_megabytes=4)
    bridge.add_rule("rm")
    return bridge.start()


@pytest.fixture
def client(served, request):
    served.run("root", "partial-undo", served.project, "off")
    put(served.project / "film.mp4", os.urandom(2 * 1024**2))
    return Asker(served, f"asker{abs(hash(request.node.name))}")


def test_one_yes_starts_all_that_waited_for_it_and_holds_from_then_on(served, client):
    files = [put(served.project / name, name) for name in ("one", "two", "three")]
    denied, _ = client.ask("rm film.mp4")
    served.run("deny", denied)
    (first, one), (_, two) = client.ask("rm one"), client.ask("rm two")
    assert all(file.exists() for file in files)
    assert "film.mp4 (too large)" in str(waiting(served))
    served.run("approve", first)
    assert [client.end_of(session)["exit_code"] for session in (one, two)] == [0, 0]
    last = client.call("exec_command", cmd="rm three", yield_time_ms=30_000).json
    served.run("undo", last["change_id"], "--path", files[2])
    assert [file.exists() for file in (*files, served.project / "film.mp4")] == [False, False, True, True]
    assert "partial undo" in served.run("root", "list").stdout


def test_a_command_that_needs_a_yes_anyway_asks_one_question(served, client):
    approval, session = client.ask("echo hello")
    [shown] = waiting(served)
    assert "No rule allows it" in shown["reason"] and "film.mp4" in str(shown)
    served.run("approve", approval)
    assert client.end_of(session)["output"] == "hello\n"
    assert served.sql("SELECT partial_undo FROM tools_root") == [(1,)]


def test_a_yes_does_not_cover_gaps_that_came_after_the_question(served, client):
    (served.project / "film.mp4").unlink()
    approval, session = client.ask("echo later")
    put(served.project / "new.mp4", os.urandom(2 * 1024**2))
    assert "answer again" in served.run("approve", approval, check=False).stderr
    assert served.sql("SELECT partial_undo FROM tools_root") == [(0,)]
    assert "new.mp4" in str(waiting(served))
    served.run("approve", approval)
    assert client.end_of(session)["output"] == "later\n"
