"""The card and the rules of JSON-RPC. No task is sent."""

import pytest

from tests.support.a2a import Caller, message

CARD = "/.well-known/agent-card.json"


@pytest.fixture
def caller(local_bridge):
    return Caller(local_bridge.client("--allow", "delegate", "--remote"))


@pytest.fixture(autouse=True)
def served(local_bridge):
    local_bridge.configure(a2a_server_enabled=True, allow_delegate=True, paused=False, tunnel_host="bridge.example")


def count_tasks(bridge):
    return bridge.sql("SELECT count(*) FROM a2a_task")[0][0]


def url_on(response):
    [interface] = response.json()["supportedInterfaces"]
    assert (interface["protocolBinding"], interface["protocolVersion"]) == ("JSONRPC", "1.0")
    return interface["url"]


def test_nothing_is_served_while_it_is_off(local_bridge, caller):
    local_bridge.configure(a2a_server_enabled=False)
    for response in (local_bridge.request("GET", CARD), caller.post("ListTasks")):
        assert response.status_code == 404
        assert "config set a2a_server_enabled true" in response.text


def test_the_card_says_what_is_offered(local_bridge):
    card = local_bridge.request("GET", CARD).json()
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False, "extendedAgentCard": False}
    assert card["securitySchemes"] == {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    assert card["securityRequirements"] == [{"schemes": {"bearer": {"list": []}}}]
    assert card["defaultOutputModes"] == ["text/plain"]
    assert {"name", "description", "version", "defaultInputModes"} <= card.keys()
    assert card["skills"][0].keys() == {"id", "name", "description", "tags"}


@pytest.mark.parametrize("in_path", [False, True])
@pytest.mark.parametrize(
    ("headers", "origin"),
    [
        ({}, None),
        ({"Host": "localhost:1234"}, "http://localhost:1234"),
        ({"Host": "bridge.example"}, "https://bridge.example"),
        ({"X-Forwarded-Host": "other.example"}, "https://bridge.example"),
    ],
)
def test_the_card_names_the_address_that_was_used(local_bridge, caller, in_path, headers, origin):
    prefix = f"/{caller.client.token}" if in_path else ""
    response = local_bridge.request("GET", prefix + CARD, headers=headers)
    assert url_on(response) == f"{origin or local_bridge.url}{prefix}/a2a/rpc"


def test_the_card_can_be_cached_but_not_shared(local_bridge, caller):
    first = local_bridge.request("GET", CARD)
    assert first.headers["Cache-Control"] == "private, max-age=300"
    by_tag, by_date = {"If-None-Match": first.headers["ETag"]}, {"If-Modified-Since": first.headers["Last-Modified"]}
    for headers in (by_tag, by_date):
        assert local_bridge.request("GET", CARD, headers=headers).status_code == 304
    assert local_bridge.request("GET", f"/{caller.client.token}{CARD}", headers=by_tag).status_code == 200


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", -32700),
        (b"", -32700),
        (b"\xff", -32700),
        (b"[" * 100_000, -32700),
        (rb'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "\ud800"}}', -32700),
        (b"[]", -32600),
        (b'{"jsonrpc": "1.0", "id": 1, "method": "ListTasks"}', -32600),
        (b'{"jsonrpc": "2.0", "method": "ListTasks"}', -32600),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "ListTasks"}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": 5}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "message/send"}', -32601),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": []}', -32602),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_bad_envelope_gets_its_code(local_bridge, caller, body, code):
    headers = caller.headers | {"Content-Type": "application/json"}
    response = local_bridge.request("POST", "/a2a/rpc", content=body, headers=headers)
    assert response.headers["Content-Type"] == "application/json"
    assert response.json()["error"]["code"] == code


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("SendMessage", {}, -32602),
        ("SendMessage", {"message": message("hi", parts=[])}, -32602),
        ("SendMessage", {"message": message("hi", parts=[{}])}, -32602),
        ("SendMessage", {"message": message("hi", parts=[{"text": "a", "data": 1}])}, -32602),
        ("SendMessage", {"message": message("hi", role="ROLE_AGENT")}, -32602),
        ("SendMessage", {"message": message("hi", messageId="")}, -32602),
        ("SendMessage", {"message": message("hi", contextId="c" * 257)}, -32602),
        ("SendMessage", {"message": message(" \n")}, -32602),
        ("SendMessage", {"message": message("x" * 32_769)}, -32602),
        ("SendMessage", {"message": message("hi", taskId="none")}, -32001),
        ("SendMessage", {"message": message("hi"), "tenant": "coder"}, -32000),
        ("SendMessage", {"message": message("hi", parts=[{"text": "a"}, {"raw": "not base64!"}])}, -32602),
        ("SendMessage", {"message": message("hi", parts=[{"text": "a", "mediaType": "image/png"}])}, -32005),
        ("SendStreamingMessage", {"message": message("hi", parts=[{"url": "https://files.example/a"}])}, -32000),
        (
            "SendMessage",
            {"message": message("a"), "configuration": {"taskPushNotificationConfig": {"id": "a"}}},
            -32003,
        ),
        ("GetTask", {"id": "none"}, -32001),
        ("GetTask", {"id": "none", "historyLength": -1}, -32602),
        ("CancelTask", {"id": "none"}, -32001),
        ("SubscribeToTask", {"id": "none"}, -32001),
        ("ListTasks", {"pageSize": 101}, -32602),
        ("ListTasks", {"pageToken": "first"}, -32602),
        ("ListTasks", {"pageToken": "9" * 40 + "-1"}, -32602),
        ("ListTasks", {"status": "done"}, -32602),
        ("ListTasks", {"statusTimestampAfter": "yesterday"}, -32602),
        ("CreateTaskPushNotificationConfig", {}, -32003),
        ("GetTaskPushNotificationConfig", {}, -32003),
        ("ListTaskPushNotificationConfigs", {}, -32003),
        ("DeleteTaskPushNotificationConfig", {}, -32003),
        ("GetExtendedAgentCard", {}, -32004),
    ],
)
def test_a_bad_call_gets_its_code_and_records_nothing(local_bridge, caller, method, params, code):
    before = count_tasks(local_bridge)
    assert caller.error(method, **params) == code
    assert count_tasks(local_bridge) == before


@pytest.mark.parametrize(
    "params",
    [
        {"statusTimestampAfter": "0001-01-01T00:00:00+14:00"},
        {"statusTimestampAfter": "9999-12-31T23:59:59-14:00"},
        {"pageToken": "1-" + "9" * 40},
        {"context_id": "snake", "pageSize": "5", "status": None, "unheardOf": 1},
    ],
)
def test_unusual_but_valid_params_are_taken(caller, params):
    assert caller.call("ListTasks", **params)["nextPageToken"] == ""


def test_an_error_carries_its_reason(caller):
    answer = caller.post("GetTask", id="none").json()
    assert (answer["jsonrpc"], answer["id"]) == ("2.0", 7)
    assert answer["error"]["data"] == [
        {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": "TASK_NOT_FOUND",
            "domain": "a2a-protocol.org",
            "metadata": {"code": "task_not_found"},
        }
    ]


def test_the_version_and_content_type_are_checked(local_bridge, caller):
    for version in ("", "0.3", "1.1", "99.0"):
        assert caller.error("ListTasks", {"A2A-Version": version}) == -32009
    assert "tasks" in caller.call(
        "ListTasks", {"A2A-Version": "1.0.2", "Content-Type": "application/json; charset=utf-8"}
    )
    assert caller.error("ListTasks", {"Content-Type": "text/plain", "A2A-Version": ""}) == -32005
    request = {"jsonrpc": "2.0", "id": "a", "method": "ListTasks"}
    assert (
        "result" in local_bridge.request("POST", f"/{caller.client.token}/a2a/rpc?A2A-Version=1.0", json=request).json()
    )
    assert local_bridge.request("GET", "/a2a/rpc", headers=caller.headers).status_code == 405


def test_only_a_client_with_delegate_gets_in(local_bridge, caller):
    assert caller.post("ListTasks", {"Authorization": ""}).status_code == 401
    assert Caller(local_bridge.client()).post("ListTasks").status_code == 403
    assert caller.post("ListTasks", {"X-Hermes-Chatbridge-Worker": "1"}).status_code == 403
    local_bridge.configure(allow_delegate=False)
    assert caller.post("SendMessage", message=message("hi")).status_code == 403
    local_bridge.configure(allow_delegate=True, paused=True)
    assert caller.post("SendMessage", message=message("hi")).status_code == 503
