"""What a token opens, how it is renewed, and what ends it."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermesbridge import config
from hermesbridge.auth.oauth import grants
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access, audit
from hermesbridge.models import AuditRecord, Client, Group, OAuthGrant, bridge_settings
from hermesbridge.models.oauth import OAuthAccessToken, OAuthRefreshToken
from tests.support.oauth import TUNNEL, App


def test_a_token_opens_only_mcp_at_the_address_for_which_it_was_issued(app, admitted):
    token = app.sign_in("cloud").tokens["access_token"]
    assert admitted(token).tunnelled
    for path in ("/api/v1/status", "/a2a/rpc", f"/{token}/mcp"):
        assert not admitted(token, path)
        assert not admitted(token, path, host="127.0.0.1:18789")
    assert not admitted(token, host="127.0.0.1:18789")
    assert not admitted(app.tokens["refresh_token"])
    assert app.request("POST", f"/mcp?access_token={token}").status_code == 401
    assert app.refresh(resource="https://other.example.test/mcp").json()["error"] == "invalid_target"
    config.change({"tunnel_host": "new.example.test"})
    assert not admitted(token, host="new.example.test")


def test_the_client_s_terms_apply_as_they_are_now(app, owner, admitted):
    owner.run("client", "add", "near", "--allow", "delegate", "--read-only")
    token = app.sign_in("near").tokens["access_token"]
    assert not admitted(token)
    assert "until you tick remote" in owner.run("oauth", "list")
    Client.objects.filter(name="near").update(remote=True)
    caller = admitted(token)
    assert (caller.name, caller.groups, caller.read_only) == ("near", {Group.DELEGATE}, True)


def test_a_token_lasts_an_hour_and_a_grant_while_it_is_used(app, admitted, later):
    app.sign_in("cloud")
    later(minutes=61)
    audit._dead_token_noted_at.clear()
    refusal = app.request("POST", "/mcp", headers=app.bearer)
    assert 'error="invalid_token"' in refusal.headers["WWW-Authenticate"]
    asyncio.run(audit.flush())
    assert not AuditRecord.objects.filter(outcome="unauthorized").exists()
    for _ in range(2):
        later(days=29)
        assert app.refresh().status_code == 200
        assert admitted(app.tokens["access_token"])
    later(days=30, minutes=1)
    assert app.refresh().json()["error"] == "invalid_grant"


def test_a_refresh_replaces_both_tokens_and_ends_no_call(app, owner, admitted):
    first = app.sign_in("cloud").tokens
    open_call = admitted(first["access_token"])
    second = app.refresh().json()
    assert first["refresh_token"] != second["refresh_token"]
    assert not admitted(first["access_token"])
    assert admitted(second["access_token"]).grant_id == open_call.grant_id
    access.require_admitted(open_call)


def test_a_new_token_for_the_client_signs_its_apps_out(app, owner, admitted):
    token = app.sign_in("cloud").tokens["access_token"]
    assert "“Test app” is signed out" in owner.run("client", "rotate", "cloud")
    assert not admitted(token)
    assert app.refresh().json()["error"] == "invalid_grant"


def test_another_app_cannot_use_or_hand_back_the_tokens(app, cloud, admitted):
    other = App(cloud)
    other.register()
    other.tokens = app.sign_in("cloud").tokens
    assert other.refresh().json()["error"] == "invalid_grant"
    other.request("POST", "/oauth/revoke", data={"client_id": other.client_id, "token": app.tokens["access_token"]})
    assert admitted(app.tokens["access_token"])


def _revoke_the_grant(app, owner):
    [grant] = [each for each in json.loads(owner.run("oauth", "list", "--json")) if each["client"] == "cloud"]
    owner.run("oauth", "revoke", grant["id"])


def _revoke_the_client_and_let_it_in_again(app, owner):
    owner.run("client", "revoke", "cloud")
    owner.run("client", "add", "cloud", "--remote")


def _use_a_refresh_token_twice(app, owner):
    used = app.tokens["refresh_token"]
    assert app.refresh().status_code == 200
    assert app.refresh(refresh_token=used).json()["error"] == "invalid_grant"
    assert "used twice" in AuditRecord.objects.get(tool="oauth_revoke").detail


def _sign_out(app, owner):
    form = {"client_id": app.client_id, "token": app.tokens["refresh_token"]}
    assert app.request("POST", "/oauth/revoke", data=form).status_code == 200


def test_turning_oauth_off_ends_every_grant_for_good(app, owner, admitted):
    open_call = admitted(app.sign_in("cloud").tokens["access_token"])
    owner.run("config", "set", "oauth_enabled", "false")
    assert app.refresh().status_code == 404
    owner.run("config", "set", "oauth_enabled", "true")
    assert not admitted(app.tokens["access_token"])
    assert app.refresh().json()["error"] == "invalid_grant"
    with pytest.raises(BridgeError, match="withdrew"):
        access.require_admitted(open_call)
    assert AuditRecord.objects.get(tool="oauth_revoke").detail == "OAuth was turned off."


def test_an_edit_that_lets_a_signed_in_app_back_names_it(app, owner):
    app.sign_in("cloud")
    for away, back in (
        (("client", "set", "cloud", "--no-remote"), ("client", "set", "cloud", "--remote")),
        (("config", "set", "tunnel_host", ""), ("config", "set", "tunnel_host", TUNNEL)),
    ):
        assert "Test app" not in owner.run(*away)
        assert "lets the app “Test app” act as it" in owner.run(*back)


@pytest.mark.parametrize(
    "end", [_revoke_the_grant, _revoke_the_client_and_let_it_in_again, _use_a_refresh_token_twice, _sign_out]
)
def test_the_end_of_a_grant_ends_its_tokens_and_calls_and_no_others(app, cloud, owner, admitted, end):
    owner.run("client", "add", "second", "--remote")
    bystander = App(cloud, client_id=app.client_id).sign_in("second")
    open_call = admitted(app.sign_in("cloud").tokens["access_token"])
    end(app, owner)
    assert not admitted(app.tokens["access_token"])
    assert app.refresh().json()["error"] == "invalid_grant"
    with pytest.raises(BridgeError, match="withdrew"):
        access.require_admitted(open_call)
    assert admitted(bystander.tokens["access_token"]).name == "second"
    assert admitted(app.sign_in("cloud").tokens["access_token"])


def test_a_revoke_before_the_app_has_its_tokens_holds(app, owner):
    code = app.get_code("cloud")
    _revoke_the_grant(app, owner)
    assert app.trade(code).json()["error"] == "invalid_grant"


def test_a_code_is_spent_once_however_many_race(app):
    code = app.get_code("cloud")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: app.trade(code).status_code, range(4))) == [200, 400, 400, 400]


def test_an_app_that_refreshes_without_end_fills_nothing(app, monkeypatch):
    monkeypatch.setattr(grants, "KEPT_REFRESH_TOKENS", 3)
    app.sign_in("cloud")
    assert {app.refresh().status_code for _ in range(6)} == {200}
    assert (OAuthAccessToken.objects.count(), OAuthRefreshToken.objects.count()) == (1, 3)
    assert OAuthGrant.objects.get().resource == f"https://{TUNNEL}/mcp"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: Client.objects.update(remote=False), "tick remote for cloud"),
        (lambda: config.change({"tunnel_host": "new.example.test"}), "no longer the tunnel"),
    ],
)
def test_the_owner_is_told_why_a_grant_opens_nothing(app, owner, admitted, change, cause):
    assert owner.status("oauth") == "ok"
    token = app.sign_in("cloud").tokens["access_token"]
    assert [finding.status for finding in owner.doctor("oauth").values()] == ["ok"]
    change()
    [finding] = owner.doctor("oauth").values()
    assert (finding.status, cause in finding.detail) == ("warn", True)

    audit._dead_token_noted_at.clear()
    assert not admitted(token, host=bridge_settings().tunnel_host)
    asyncio.run(audit.flush())
    assert "OAuth token" in AuditRecord.objects.get(client="cloud", outcome="unauthorized").detail
