"""OAuth on a real server, which is switched on while it runs."""

import re

import pytest

from tests.support.oauth import TUNNEL, App

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
TOOLKIT = re.compile(r"\|\s+(oauth2_provider|oauthlib|jwcrypto)\b")


@pytest.mark.new_interpreter
def test_it_loads_on_first_use_and_a_stream_outlives_a_refresh_but_not_a_revoke(bridge):
    bridge.env["PYTHONPROFILEIMPORTTIME"] = "1"
    bridge.start()
    del bridge.env["PYTHONPROFILEIMPORTTIME"]
    assert bridge.request("POST", "/mcp", headers=bridge.client("--remote", name="cloud").headers, json=PING).is_success
    assert "OAuth is off" in bridge.admin.get("hermesbridge/oauthgrant/")
    assert "| django.db" in re.sub(" +", " ", bridge.logs())
    assert not TOOLKIT.search(bridge.logs())

    bridge.configure(oauth_enabled=True, tunnel_host=TUNNEL)
    app = App(bridge).sign_in("cloud")
    assert TOOLKIT.search(bridge.logs())
    assert "Test app" in bridge.admin.get("hermesbridge/oauthgrant/")
    assert "oauth2_provider" not in bridge.admin.get("hermesbridge/client/1/change/")

    headers = app.headers | app.bearer | {"Accept": "text/event-stream"}
    with bridge.http.stream("GET", f"{bridge.url}/mcp", headers=headers) as stream:
        lines = stream.iter_lines()
        assert (stream.status_code, app.refresh().status_code) == (200, 200)
        bridge.sql("UPDATE hermesbridge_client SET delegate = 1")
        assert any("tools/list_changed" in line for line in lines)
        assert app.request("POST", "/mcp", headers=app.bearer, json=PING).json()["result"] == {}

        bridge.run("oauth", "revoke", "1")
        assert not any("tools/list_changed" in line for line in lines)
    assert app.request("POST", "/mcp", headers=app.bearer, json=PING).status_code == 401
    assert "Traceback" not in bridge.logs()
