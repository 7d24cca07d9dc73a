"""Clients and switches, changed by commands and the admin while the server runs."""

import json

import pytest

from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from tests.support.bridge import Client


@pytest.fixture(scope="module")
def bridge(shared_bridge):
    shared_bridge.add_root(shared_bridge.folder)
    return shared_bridge


def test_tools_follow_groups_and_switches(bridge):
    reader, delegator = bridge.client(), bridge.client("--allow", "delegate")
    offered = reader.rpc("tools/list")["tools"]
    assert {"find", "read", "view_image"} <= {tool["name"] for tool in offered}
    assert all(tool["annotations"]["readOnlyHint"] and not tool["name"].startswith("hermes") for tool in offered)
    assert "hermes_chat" in delegator.tools()
    assert delegator.call("read", paths=".").code == "not_allowed"
    assert reader.call("sing").code == "unknown_tool"

    bridge.run("config", "set", "allow_delegate", "no")
    assert delegator.tools() == []
    assert delegator.call("hermes_status").code == "switched_off"

    bridge.configure(paused=True, allow_delegate=True)
    refusal = reader.call("read", paths=".")
    assert (refusal.is_error, refusal.code, refusal.json["retryable"]) == (True, "paused", True)
    assert reader.rest("POST", "tools/read", json={"paths": "."}).status_code == 503
    bridge.configure(paused=False)
    assert not reader.call("read", paths=".").is_error


def test_the_audit_trail_names_what_a_switch_refused(bridge):
    client = bridge.client()
    assert client.call("exec_command", cmd="make deploy").code == "read_only"
    assert client.call("exec_command", colour="red").code == "read_only"
    recorded = bridge.sql("SELECT subject FROM hermesbridge_auditrecord WHERE client = ? ORDER BY id", client.name)
    assert recorded == [("make deploy",), ("",)]


def test_a_token_is_hashed_rotated_and_revoked(bridge):
    client = bridge.client(name="codex")
    assert all(client.token.encode() not in file.read_bytes() for file in bridge.home.glob("db.sqlite3*"))
    assert bridge.run("client", "url", "codex").stdout == f"{bridge.url}/{client.token}/mcp\n"
    assert "hb_" not in bridge.run("client", "rotate", "codex").stdout
    assert client.rest("GET", "status").status_code == 401

    client = Client(bridge, "codex")
    assert client.rest("GET", "status").json()["client"]["name"] == "codex"
    bridge.run("client", "revoke", "codex")
    assert client.rest("GET", "status").status_code == 401
    assert "revoked" in bridge.run("client", "list").stdout


@pytest.mark.parametrize("again", [("client", "add"), ("connect",)])
def test_letting_a_revoked_client_in_again_says_that_it_keeps_its_limits(owner, again):
    clients.revoke(clients.add("cursor", [], read_only=True))
    with pytest.raises(BridgeError, match="lets it in again"):
        owner.run("client", "rotate", "cursor")
    assert "keeps the limits that it had" in owner.run(*again, "cursor")
    assert clients.unrevoked("cursor").read_only
    assert "had been revoked" not in owner.run("connect", "cursor") + owner.run("client", "add", "new")


def test_no_address_is_made_up_for_port_0(owner):
    owner.run("client", "add", "early")
    owner.run("config", "set", "port", "0")
    for command in (("client", "url", "early"), ("login",)):
        with pytest.raises(BridgeError, match="no address until the server runs"):
            owner.run(*command)


def test_a_client_with_no_tools_is_not_told_to_connect(bridge):
    name = bridge.client("--allow", "identity").name
    [(pk,)] = bridge.sql("SELECT id FROM hermesbridge_client WHERE name = ?", name)
    page = bridge.admin.get(f"hermesbridge/client/{pk}/change/")
    assert "/api/v1/" in page and "/mcp" not in page
    [row] = [row for row in bridge.admin.panel("clients").split("</tr>") if f">{name}<" in row]
    assert "Restart" not in row


def test_rest_passes_the_same_gate(bridge):
    client = bridge.client()
    assert client.rest("GET", "tools").json()["tools"][0]["name"] == client.tools()[0]
    assert "user/" in client.rest("POST", "tools/read", json={"paths": ["."]}).json()["text"]
    for path, body, status, code in (
        ("tools/read", '{"paths": "/"}', 403, "outside_roots"),
        ("tools/read", "[]", 400, "invalid_arguments"),
        ("tools/read", "[" * 100_000, 400, "invalid_json"),
        ("tools/sing", "", 404, "unknown_tool"),
        ("nothing", "", 404, "not_found"),
    ):
        answer = client.rest("POST", path, content=body)
        assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)
    assert "/api/v1/tools/{name}" in client.rest("GET", "openapi.json").json()["paths"]


def test_a_client_made_in_the_admin(bridge):
    [(root,)] = bridge.sql("SELECT id FROM tools_root")
    only_one_root = {"root_grants-TOTAL_FORMS": 1, "root_grants-0-root": root}
    bridge.admin.submit("hermesbridge/client/add/", name="desk", soft_errors=True, **only_one_root)
    client = Client(bridge, "desk")
    refusal = client.call("read", paths="/")
    assert (refusal.is_error, refusal.code) == (False, "outside_roots")
    assert bridge.sql("SELECT count(*) FROM tools_rootaccess WHERE NOT all_roots") == [(1,)]
    assert (
        "has this name already"
        in bridge.admin.post(
            "hermesbridge/client/add/", bridge.admin.form("hermesbridge/client/add/") | {"name": "DESK"}
        ).text
    )


def test_a_page_left_open_undoes_nothing_and_shows_no_secret(bridge):
    page = "hermesbridge/bridgesettings/"
    bridge.configure(read_only=False, hermes_api_key="a-long-secret-key-1234")
    assert "a-long-secret" not in bridge.admin.get(page)
    stale = bridge.admin.form(page)
    bridge.configure(read_only=True)
    bridge.admin.post(page, stale | {"retention_days": 7})
    stored = bridge.sql("SELECT read_only, retention_days, hermes_api_key FROM hermesbridge_bridgesettings")
    assert stored == [(1, 7, "a-long-secret-key-1234")]
    assert json.loads(bridge.run("config", "show", "--json").stdout)["hermes_api_key"] == "********"
    bridge.admin.submit(page, hermes_api_key="-")
    assert bridge.sql("SELECT hermes_api_key FROM hermesbridge_bridgesettings") == [("",)]
