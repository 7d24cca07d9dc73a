"""Who reaches which route."""

import asyncio
import socket

import pytest

from hermesbridge.web.guard import Guard

PING = {"json": {"jsonrpc": "2.0", "id": 1, "method": "ping"}}
TUNNEL = {"Host": "bridge.example.test"}
FORWARDED = [TUNNEL, {"X-Forwarded-For": "127.0.0.1"}, {"Forwarded": "for=127.0.0.1"}, {"CF-Connecting-IP": "::1"}]
FORWARDED += [{"X-OpenAI-Session": "v1/1"}, {"User-Agent": "oai-tunnel-client/0.0.15"}]


@pytest.fixture(scope="module")
def bridge(shared_bridge):
    shared_bridge.configure(tunnel_host=TUNNEL["Host"])
    return shared_bridge


@pytest.fixture(scope="module")
def local(bridge):
    return bridge.client()


@pytest.fixture(scope="module")
def remote(bridge):
    return bridge.client("--remote")


def test_health_says_nothing_more(bridge):
    assert bridge.request("GET", "/health").json() == {"ok": True}
    assert bridge.request("GET", "/health", headers=TUNNEL).json() == {"ok": True}
    assert bridge.request("GET", "/").headers["Location"] == "/admin/"


def test_tokens(bridge, local):
    assert bridge.request("POST", "/mcp", headers=local.headers, **PING).status_code == 200
    assert bridge.request("POST", f"/{local.token}/mcp/", **PING).status_code == 200
    for path in ("/mcp", "/api/v1/status", "/api/v1/openapi.json", "/a2a/rpc"):
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": local.token}):
            assert bridge.request("POST", path, headers=headers, **PING).status_code == 401


def test_a_wrong_token_in_the_path_looks_like_any_unknown_path(bridge, local):
    paths = ("/wrong/mcp", "/nothing", f"/{local.token}/api/v1/status", f"/{local.token}/admin/", "/a2a/inbound")
    paths += ("/static/%2e%2e/manage.py",)
    answers = [bridge.request("POST", path, **PING) for path in paths]
    assert len({(answer.status_code, answer.text, *sorted(answer.headers)) for answer in answers}) == 1
    assert answers[0].status_code == 404


def test_host_and_origin(bridge, local):
    def status(**headers):
        return bridge.request("POST", "/mcp", headers=local.headers | headers, **PING).status_code

    for host in ("example.test", "localhost.example.test", "example.test@localhost", "localhost/x", "localhost:x"):
        assert status(Host=host) == 421
    for origin in ("https://example.test", "null", "http://localhost.example.test", "https://bridge.example.test"):
        assert status(Origin=origin) == 403
    assert status(Host="LOCALHOST:1", Origin="http://[::1]:6274") == 200


@pytest.mark.parametrize("tunnel", FORWARDED)
def test_a_tunnel_reaches_only_mcp_and_only_for_a_remote_client(bridge, local, remote, tunnel):
    assert bridge.request("POST", f"/{remote.token}/mcp", headers=tunnel, **PING).status_code == 200
    assert bridge.request("POST", f"/{local.token}/mcp", headers=tunnel, **PING).status_code == 404
    assert bridge.request("POST", "/mcp", headers=tunnel | local.headers, **PING).status_code == 401
    for path in ("/", "/admin/login/", "/api/v1/status", "/static/admin/css/base.css"):
        assert bridge.request("GET", path, headers=tunnel | remote.headers).status_code == 403


def test_a_client_that_is_not_remote_is_told_so_and_a_stranger_learns_nothing(bridge, local):
    answers = [bridge.request("POST", f"/{token}/mcp", headers=TUNNEL, **PING) for token in (local.token, "wrong")]
    assert answers[0].text == answers[1].text
    assert "must be remote" in answers[0].text
    assert "remote" not in bridge.request("POST", "/wrong/mcp", **PING).text


def test_the_peer_comes_from_the_socket():
    sent = []

    async def send(message):
        sent.append(message)

    headers = [(b"host", b"localhost"), (b"x-forwarded-for", b"127.0.0.1")]
    scope = {"path": "/health", "method": "GET", "client": ["192.0.2.1", 1], "headers": headers}
    asyncio.run(Guard(None)(scope, None, send))
    assert sent[0]["status"] == 403


def test_admin_writes_need_its_exact_origin(bridge):
    page = "hermesbridge/bridgesettings/"
    form = bridge.admin.form(page) | {"read_only": False}
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
        assert bridge.admin.post(page, form, **headers).status_code == 403
    assert bridge.sql("SELECT read_only FROM hermesbridge_bridgesettings") == [(1,)]
    assert set(bridge.admin.http.cookies) == {"hermesbridge_session", "hermesbridge_csrf"}


def test_no_token_reaches_a_log(bridge, local):
    for path in ("/mcp", "/mcp/", "/mpc", "/mcp/more"):
        for headers in ({}, {"Daphne-Root-Path": "/x"}, {"Upgrade": "websocket", "Connection": "Upgrade"}):
            assert bridge.request("POST", f"/{local.token}{path}", headers=headers, **PING).status_code in (200, 404)
    with socket.create_connection(("127.0.0.1", int(bridge.url.rpartition(":")[2]))) as half_sent:
        half_sent.sendall(
            f"POST /{local.token}/mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{{".encode()
        )
        assert bridge.request("GET", "/health").status_code == 200
        assert bridge.stop() == 0
    bridge.start()
    assert local.token not in bridge.logs()
    assert "Traceback" not in bridge.logs()
