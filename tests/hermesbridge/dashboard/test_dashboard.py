"""The front page of a real server, with its buttons pressed over HTTP."""

import html
import re

import pytest

from tests.support.processes import eventually


@pytest.fixture(scope="module")
def bridge(shared_bridge):
    return shared_bridge


@pytest.fixture(scope="module")
def first_look(bridge):
    return bridge.admin.panel("checklist")


@pytest.fixture(scope="module")
def folder(bridge, first_look, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    bridge.admin.submit("tools/root/add/", path=str(folder))
    return folder


@pytest.fixture(scope="module")
def client(bridge, folder):
    return bridge.client(name="codex")


@pytest.fixture(autouse=True)
def _writable(bridge, first_look):
    bridge.configure(read_only=False, paused=False, allow_patch=True, allow_exec=True, allow_delegate=True)


def test_the_checklist_ticks_itself_and_then_goes(bridge, first_look, client):
    assert re.findall(r'class="(done|to-do)"', first_look) == ["to-do"] * 3
    assert re.findall(r'class="(done|to-do)"', bridge.admin.panel("checklist")) == ["done", "done", "to-do"]
    assert "Not reachable" in bridge.admin.panel("hermes")
    bridge.configure(allow_delegate=False)
    assert "Getting started" not in bridge.admin.get("")


@pytest.mark.parametrize(
    ("panel", "on", "off", "code"),
    [
        ("kill_switch", "Turn the kill switch on", "Turn the kill switch off", "read_only"),
        ("paused", "Pause", "Resume", "paused"),
    ],
)
def test_a_switch_does_what_its_button_says_even_twice(bridge, client, panel, on, off, code):
    stale = bridge.admin.panel(panel)
    for _ in range(2):
        bridge.admin.press(stale, on)
        assert client.call("undo_patch", change_id="0").code == code
    bridge.admin.press(bridge.admin.panel(panel), off)
    assert client.call("undo_patch", change_id="0").code == "change_not_found"


def test_only_the_two_switches_can_be_set_and_only_by_the_page(bridge):
    token = {"csrfmiddlewaretoken": bridge.admin.form("")["csrfmiddlewaretoken"]}
    assert bridge.admin.post("switch/allow_save/", token | {"value": "true"}).status_code == 404
    assert bridge.admin.post("switch/paused/", {"value": "true"}).status_code == 403
    assert bridge.admin.http.get(f"{bridge.url}/admin/switch/paused/?value=true").status_code == 405
    assert bridge.request("GET", "/admin/panels/").status_code == 302


def test_undo_restores_a_file_or_says_why_not(bridge, client, folder):
    client.call("apply_patch", patch="*** Begin Patch\n*** Add File: new.txt\n+hello\n*** End Patch")
    panel = bridge.admin.panel("changes")
    (folder / "new.txt").write_bytes(b"mine\n")
    assert "has changed since" in bridge.admin.press(panel, "Undo")
    (folder / "new.txt").write_bytes(b"hello\n")
    assert "is undone" in bridge.admin.press(panel, "Undo")
    assert not (folder / "new.txt").exists()
    assert "undone already" in bridge.admin.press(panel, "Undo")


def test_a_refused_command_becomes_a_rule_and_can_then_be_stopped(bridge, client):
    command = "sleep '600'"
    assert client.call("exec_command", cmd=command).code == "command_not_allowed"
    offer = re.search(r'href="/admin/([^"]+)">Make it a rule', bridge.admin.panel("refusals"))[1]
    assert "exec_command" in bridge.admin.panel("clients")
    bridge.admin.submit(html.unescape(offer))
    assert bridge.sql("SELECT command, sandbox FROM tools_rule") == [(command, True)]

    session = client.call("exec_command", cmd=command, yield_time_ms=0).json["session_id"]
    bridge.admin.press(bridge.admin.panel("commands"), "Stop")
    assert client.call("write_stdin", session_id=session, yield_time_ms=30_000).json["exit_code"] != 0
    eventually(lambda: "No command is running" in bridge.admin.panel("commands"))


def test_the_chart_counts_calls(bridge, client):
    client.call("undo_patch", change_id="0")
    [(calls,)] = bridge.sql("SELECT count(*) FROM hermesbridge_auditrecord WHERE client != '(owner)'")
    assert f"<strong>{calls}</strong> calls" in bridge.admin.panel("last_day")


def test_a_clients_url_is_shown_only_on_request(bridge, client):
    page = bridge.admin.get("hermesbridge/client/1/change/")
    assert "connect codex" in page
    assert client.token not in page
    assert f"{bridge.url}/{client.token}/mcp" in bridge.admin.press(page, "Reveal its URL")
    assert client.token not in bridge.logs()
    (bridge.home / "tokens" / "codex").unlink()
    assert "client rotate codex" in bridge.admin.press(page, "Reveal its URL")


def test_a_refresh_writes_nothing(bridge):
    before = bridge.sql("SELECT * FROM django_session")
    refreshed = bridge.admin.http.get(f"{bridge.url}/admin/panels/")
    assert 'id="panel-' in refreshed.text
    assert "hermesbridge_session" not in refreshed.cookies
    assert bridge.sql("SELECT * FROM django_session") == before


def test_a_rest_call_that_cannot_be_read_is_on_record(bridge):
    client = bridge.client("--allow", "workbench,identity", name="sloppy")
    assert client.rest("POST", "tools/read", content="{oops").status_code == 400
    assert client.rest("POST", "identity/resolve", content="{oops").status_code == 400
    query = "SELECT tool, outcome FROM hermesbridge_auditrecord WHERE client = 'sloppy' ORDER BY id"
    eventually(lambda: len(bridge.sql(query)) == 2)
    assert bridge.sql(query) == [("read", "invalid_json"), ("identity/resolve", "invalid_request")]
