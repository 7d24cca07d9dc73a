"""Reading boards that real Hermes wrote, with no gateway and no PATH."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.hermes import Hermes
from tests.support.processes import PEERS

FILL = """
import json
from hermes_cli import kanban_db as kb
ids = {}
for board in ("default", "garden", "shop", "private", "wide"):
    db = kb.connect(board=board)
    ids[board] = kb.create_task(db, title=f"<b>{board}</b> card", body="context_peer: ada", assignee="lin")
kb.create_board("empty")
db = kb.connect(board="garden")
for name in ("blocked", "unblocked", "done", "archived"):
    ids[name] = kb.create_task(db, title=name, assignee="lin")
kb.block_task(db, ids["blocked"], reason="Needs seeds.")
kb.block_task(db, ids["unblocked"], reason="Rain.")
kb.unblock_task(db, ids["unblocked"])
kb.complete_task(db, ids["done"], summary="Watered. " * 2000)
kb.archive_task(db, ids["archived"])
print(json.dumps(ids))
"""


@pytest.fixture(scope="module")
def hermes(tmp_path_factory, model):
    return Hermes(tmp_path_factory.mktemp("hermes odd?#%"), model)


@pytest.fixture(scope="module")
def ids(hermes):
    command = [PEERS / "python", "-c", FILL]
    return json.loads(subprocess.check_output(command, cwd=hermes.folder, env=hermes.env))


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    for name in ("mine/garden", "mine/deep/er/shop", "theirs/private"):
        (folder / name).mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def bridge(new_bridge, hermes, ids, code):
    bridge = new_bridge(hermes.home)
    bridge.env |= {"PATH": "", "HERMES_KANBAN_DB": str(code / "decoy.db")}
    bridge.add_root(code / "mine")
    mapped = {code / "mine" / "garden": "garden", "shop": "shop", "private": "private", code: "wide"}
    for folder, board in mapped.items():
        bridge.sql("INSERT INTO a2a_project (folder, board) VALUES (?, ?)", str(folder), board)
    return bridge.start()


@pytest.fixture(scope="module")
def client(bridge):
    return bridge.client("--allow", "delegate")


@pytest.fixture(scope="module")
def limited(bridge, code):
    return bridge.client("--allow", "workbench,delegate", "--root", code / "mine")


def test_boards_come_with_counts_and_are_left_untouched(client, hermes):
    files = sorted(hermes.home.rglob("kanban.db"))
    before = [file.read_bytes() for file in files]
    boards = {board["board"]: board["counts"] for board in client.call("kanban_view").json["boards"]}
    assert list(boards) == ["default", "empty", "garden", "private", "shop", "wide"]
    assert (boards["empty"], boards["garden"]) == ({}, {"ready": 2, "blocked": 1, "done": 1, "archived": 1})
    assert [file.read_bytes() for file in sorted(hermes.home.rglob("kanban.db"))] == before


def test_a_board_lists_its_newest_cards(client):
    def titles(**arguments):
        shown = client.call("kanban_view", **arguments).json
        return [card["title"] for card in shown["cards"]], shown["truncated"]

    assert titles(board="Garden", limit=2) == (["done", "unblocked"], True)
    assert titles(project_path="garden", status="BLOCKED") == titles(status="blocked") == (["blocked"], False)
    assert titles(board="garden", status="archived") == (["archived"], False)
    assert client.call("kanban_view", board="../garden").code == "board_not_found"
    assert client.call("kanban_view", board="shop", project_path="garden").code == "invalid_arguments"
    assert client.call("kanban_view", status="finished").code == "invalid_arguments"


def test_a_card_is_found_on_whichever_board_has_it(client, ids):
    def card(name):
        return client.call("lead_task_status", task_id=ids[name]).json["card"]

    assert (card("shop")["board"], card("shop")["assignee"]) == ("shop", "lin")
    assert (card("blocked")["status"], card("blocked")["blocked_reason"]) == ("blocked", "Needs seeds.")
    assert card("unblocked")["blocked_reason"] is None
    assert len(card("done")["summary"]) == 8000
    assert client.call("lead_task_status", task_id=ids["shop"], board="garden").code == "task_not_found"
    assert client.call("lead_task_status", task_id="t_' OR 1=1 --").code == "task_not_found"


def test_a_card_without_a_peer_is_flagged_only_while_that_is_enforced(bridge, client, ids):
    def flags(name):
        return client.call("lead_task_status", task_id=ids[name]).json["card"]["flags"]

    assert (flags("done"), flags("garden")) == (["missing_context_peer"], [])
    bridge.configure(enforce_context_peer=False)
    assert flags("done") == []
    bridge.configure(enforce_context_peer=True)


def test_a_limited_client_sees_only_boards_mapped_inside_its_roots(limited, ids):
    assert [board["board"] for board in limited.call("kanban_view").json["boards"]] == ["default", "garden", "shop"]
    assert {card["board"] for card in limited.call("kanban_view", status="ready").json["cards"]} == {
        "default",
        "garden",
        "shop",
    }
    for hidden in ("private", "wide"):
        assert limited.call("kanban_view", board=hidden).code == "board_not_found"
        assert limited.call("lead_task_status", task_id=ids[hidden]).code == "task_not_found"
    assert limited.call("kanban_view", project_path="deep").code == "board_not_found"


def test_a_limited_client_follows_its_own_epic_and_no_further(bridge, limited, client, hermes, ids):
    hermes.write_config(hermes.home, toolsets=["kanban"], platform_toolsets={"api_server": ["kanban"]})
    bridge.configure(hermes_backend="runs")
    epic = limited.call("lead_delegate", epic="Anything.", project_path="deep").json
    [(mark,)] = bridge.sql("SELECT mark FROM a2a_epic")
    for board in ("wide", "private"):
        with closing(sqlite3.connect(hermes.home / "kanban/boards" / board / "kanban.db")) as database, database:
            database.execute("UPDATE tasks SET body = body || ?", [f"\nepic: {mark}"])
    cards = {card["id"]: card for card in limited.call("lead_task_status", task_id=epic["task_id"]).json["cards"]}
    assert cards[ids["wide"]]["status"] == "ready"
    assert cards[ids["private"]] == {"id": ids["private"], "board": None, "flags": ["wrong_board"]}
    assert limited.call("lead_task_status", task_id=ids["wide"]).json["board"] == "wide"
    assert limited.call("lead_task_status", task_id=ids["private"]).code == "task_not_found"
    assert client.call("lead_task_status", task_id=epic["task_id"]).code == "task_not_found"


def test_the_admin_shows_columns_of_cards_as_text(bridge):
    page = bridge.admin.get("a2a/kanbanboard/garden/")
    assert page.index("Ready") < page.index("&lt;b&gt;garden") < page.index("Blocked") < page.index("Needs seeds.")
    assert "<b>garden" not in page
    assert "See its cards" in bridge.admin.get("a2a/project/")
    form = bridge.admin.form("a2a/kanbanboard/") | {"slug": "--help"}
    assert "small letters" in bridge.admin.post("a2a/kanbanboard/", form).text.partition("messagelist")[2][:400]
    assert bridge.request("GET", "/admin/a2a/kanbanboard/garden/").status_code == 302


@pytest.mark.parametrize("error", ["kanban_schema", "kanban_unreadable"])
def test_a_broken_board_says_so_and_hides_no_other(bridge, client, hermes, ids, error):
    file = hermes.home / "kanban" / "boards" / error / "kanban.db"
    file.parent.mkdir()
    if error == "kanban_schema":
        with closing(sqlite3.connect(file)) as database:
            database.execute("CREATE TABLE tasks (id, name)")
    else:
        file.write_bytes(b"not a database" * 100)
    assert client.call("kanban_view", board=error).code == error
    listed = {board["board"]: board for board in client.call("kanban_view").json["boards"]}
    assert (listed[error]["error"]["code"], listed["shop"]["total"]) == (error, 1)
    by_status = client.call("kanban_view", status=next(iter(listed["shop"]["counts"]))).json
    assert ids["shop"] in [card["id"] for card in by_status["cards"]]
    assert listed[error] in by_status["boards"]
    assert client.call("lead_task_status", task_id=ids["shop"]).json["board"] == "shop"
    assert client.call("lead_task_status", task_id="t_00000000").code == error
    assert f"Board {error}" in bridge.admin.get(f"a2a/kanbanboard/{error}/").partition("errornote")[2]
    file.unlink()
