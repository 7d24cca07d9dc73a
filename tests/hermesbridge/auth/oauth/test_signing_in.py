"""From discovery to the first token: nobody gets one unless the owner opened pairing and typed the code."""

import sqlite3
from contextlib import closing

import pytest

from hermesbridge.auth.oauth import pairing
from hermesbridge.errors import BridgeError
from hermesbridge.models import AuditRecord
from hermesbridge.models.oauth import OAuthAccessToken, OAuthCode, OAuthGrant, OAuthRequest
from tests.support.oauth import CALLBACK, TUNNEL, App, code_on, parameters_of

RESOURCE_METADATA = "/.well-known/oauth-protected-resource/mcp"
SERVER_METADATA = "/.well-known/oauth-authorization-server"


def test_while_it_is_off_its_paths_are_unknown(local_bridge, owner):
    unknown = local_bridge.request("GET", "/nothing").text
    for path in (RESOURCE_METADATA, SERVER_METADATA, "/oauth/authorize", "/oauth/register", "/oauth/token"):
        assert {local_bridge.request(method, path).text for method in ("GET", "POST")} == {unknown}
    assert local_bridge.request("POST", "/mcp").headers["WWW-Authenticate"] == "Bearer"
    with pytest.raises(BridgeError, match="config set oauth_enabled true"):
        owner.run("oauth", "open")


@pytest.mark.parametrize(
    ("headers", "base"),
    [
        ({}, "http://127.0.0.1:18789"),
        ({"Host": TUNNEL.upper() + ":443"}, f"https://{TUNNEL}"),
        ({"Host": f"{TUNNEL}:8443"}, f"https://{TUNNEL}:8443"),
        ({"X-Forwarded-Host": "other.example.test"}, f"https://{TUNNEL}"),
    ],
)
def test_a_refusal_leads_to_the_documents_that_name_the_rest(cloud, headers, base):
    refusal = cloud.request("POST", "/mcp", headers=headers)
    assert refusal.status_code == 401
    assert f'resource_metadata="{base}{RESOURCE_METADATA}"' in refusal.headers["WWW-Authenticate"]
    resource = cloud.request("GET", RESOURCE_METADATA, headers=headers).json()
    assert (resource["resource"], resource["authorization_servers"]) == (f"{base}/mcp", [base])
    server = cloud.request("GET", SERVER_METADATA, headers=headers).json()
    assert (server["issuer"], server["token_endpoint"]) == (base, f"{base}/oauth/token")
    assert server["code_challenge_methods_supported"] == ["S256"]
    assert server["client_id_metadata_document_supported"]
    assert "none" in server["token_endpoint_auth_methods_supported"]


def test_the_whole_way(app, owner, admitted):
    closed = app.visit()
    assert (closed.status_code, OAuthRequest.objects.count()) == (403, 0)
    assert "oauth open" in closed.text
    assert "manage.py" not in closed.text

    assert f"https://{TUNNEL}/mcp" in owner.run("oauth", "open")
    page = app.visit()
    code = code_on(page.text)
    assert "app.example.test" in page.text
    assert "no-store" in page.headers["Cache-Control"]
    assert code_on(app.visit().text) == code
    listing = owner.run("oauth", "list")
    assert "Test app" in listing
    assert code not in listing

    said = owner.run("oauth", "approve", f" {code.lower().replace('-', ' – ')} ", "--client", "cloud")
    assert "“Test app” as cloud" in said
    assert "app.example.test" in said
    redirect = app.visit()
    back = parameters_of(redirect)
    assert redirect.headers["Location"].startswith(f"{CALLBACK}?")
    assert (back["state"], back["iss"]) == ("a b&c", app.issuer)
    assert code_on(app.visit().text) != code

    tokens = app.trade(back["code"]).json()
    assert (tokens["token_type"], tokens["expires_in"]) == ("Bearer", 3600)
    assert admitted(tokens["access_token"]).name == "cloud"
    assert app.trade(back["code"]).json()["error"] == "invalid_grant"
    assert AuditRecord.objects.filter(client="cloud", tool="oauth_approve").count() == 1
    assert app.request("GET", "/admin/hermesbridge/oauthgrant/").status_code == 403


def test_an_approval_is_for_the_one_sign_in_that_showed_the_code(app, cloud, owner):
    other = App(cloud, client_id=app.client_id)
    owner.run("oauth", "open")
    waiting, code = code_on(other.visit().text), code_on(app.visit().text)
    owner.run("oauth", "approve", code, "--client", "cloud")
    assert code_on(other.visit().text) == waiting
    assert other.trade(parameters_of(app.visit())["code"]).json()["error"] == "invalid_grant"


def test_the_owner_s_mistakes(app, owner):
    owner.run("client", "add", "gone")
    owner.run("client", "revoke", "gone")
    owner.run("oauth", "open")
    code = code_on(app.visit().text)
    for typed, client, error in (
        ("AAAA-AAAA", "cloud", "code_not_found"),
        ("\udcff", "cloud", "code_not_found"),
        (code, "nobody", "client_not_found"),
        (code, "gone", "client_revoked"),
    ):
        with pytest.raises(BridgeError) as caught:
            owner.run("oauth", "approve", typed, "--client", client)
        assert caught.value.code == error
    said = owner.run("oauth", "approve", code, "--client", "cloud")
    assert owner.run("oauth", "approve", code, "--client", "cloud") == said
    owner.run("client", "add", "another")
    with pytest.raises(BridgeError, match="works once"):
        owner.run("oauth", "approve", code, "--client", "another")
    for number in ("99", "x", "9" * 30):
        with pytest.raises(BridgeError, match="There is no grant"):
            owner.run("oauth", "revoke", number)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example.test/mcp"}, "invalid_target"),
        ({"resource": f"https://{TUNNEL}/api/v1/"}, "invalid_target"),
    ],
)
def test_a_bad_request_goes_back_to_the_app_before_the_owner_is_asked(app, owner, changes, error):
    owner.run("oauth", "open")
    back = parameters_of(app.visit(**changes))
    assert (back["error"], back["iss"], back["state"]) == (error, app.issuer, "a b&c")
    assert not OAuthRequest.objects.exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"redirect_uri": "https://other.example.test/callback"},
        {"redirect_uri": f"{CALLBACK}/more"},
        {"redirect_uri": "http://[/"},
        {"client_id": "unknown"},
        {"client_id": None},
        {"client_id": "\0"},
        {"state": "x" * 9000},
    ],
)
def test_nobody_is_sent_to_an_address_in_doubt(app, owner, changes):
    owner.run("oauth", "open")
    assert app.visit(**changes).status_code == 400


@pytest.mark.parametrize("more", ["&x=%zz", "&client_id=2", "&resource=https://other.example.test/mcp", "&%ff=%ff"])
def test_an_odd_address_is_answered_and_approves_nothing(app, owner, more):
    owner.run("oauth", "open")
    # The second visit is the one that would bring the code, had the first been approved.
    for _ in range(2):
        answer = app.request("GET", app.address() + more)
        if answer.status_code not in (200, 400):
            assert "error" in parameters_of(answer) and "code" not in parameters_of(answer)
    assert not OAuthGrant.objects.exists() and not OAuthCode.objects.exists()
    assert not OAuthRequest.objects.exclude(grant=None).exists()


def test_what_real_apps_leave_out_or_add_does_no_harm(app, admitted):
    app.sign_in("cloud", resource=None, scope="openid offline_access admin", prompt="consent")
    assert app.tokens["scope"] == "mcp offline_access"
    assert app.refresh(scope="openid offline_access admin").status_code == 200
    assert admitted(app.tokens["access_token"])
    assert app.sign_in("cloud", resource=f"{app.resource}/").refresh(resource=app.resource).status_code == 200


def test_an_app_on_this_machine_may_listen_on_any_port(cloud, admitted):
    for host in ("localhost", "127.0.0.1"):
        app = App(cloud, host=None, redirect_uri=f"http://{host}:1111/callback")
        app.register()
        app.redirect_uri = f"http://{host}:2222/callback"
        assert admitted(app.sign_in("cloud").tokens["access_token"], host="127.0.0.1:18789")


def test_pairing_and_waiting_end_by_themselves(app, owner, later):
    owner.run("oauth", "open")
    later(minutes=9)
    code = code_on(app.visit().text)
    later(minutes=2)
    assert app.visit(state="another").status_code == 403
    assert code_on(app.visit().text) == code
    later(minutes=9)
    assert app.visit().status_code == 403
    with pytest.raises(BridgeError, match="No waiting sign-in"):
        owner.run("oauth", "approve", code, "--client", "cloud")

    authorization = app.get_code("cloud")
    later(seconds=61)
    assert app.trade(authorization).json()["error"] == "invalid_grant"
    later(minutes=10)
    assert "There are no grants" in owner.run("oauth", "list")


def test_waiting_sign_ins_are_bounded_and_the_owner_can_drop_them(app, owner, monkeypatch):
    monkeypatch.setattr(pairing, "MAX_WAITING", 3)
    owner.run("oauth", "open")
    assert [app.visit(state=number).status_code for number in range(4)] == [200, 200, 200, 429]
    owner.run("oauth", "open")
    assert app.visit().status_code == 200
    owner.run("oauth", "close")
    assert (app.visit().status_code, OAuthRequest.objects.count()) == (403, 0)


def test_an_app_s_name_stays_text(cloud, owner):
    app = App(cloud)
    app.register(client_name="<b>x</b>\x1b[2J\u202e\n" + "y" * 500)
    owner.run("oauth", "open")
    page = app.visit().text
    said = owner.run("oauth", "approve", code_on(page), "--client", "cloud") + owner.run("oauth", "list")
    assert "<b>" not in page
    assert not {"\x1b", "\u202e"} & set(page + said)
    assert "y" * 100 not in page + said


def test_only_hashes_are_stored(cloud):
    app = App(cloud)
    secret = app.register(token_endpoint_auth_method="client_secret_post").json()["client_secret"]
    code = app.get_code("cloud")
    with closing(sqlite3.connect(cloud.database)) as database:
        stored = "".join(database.iterdump())
        tokens = app.trade(code, client_secret=secret).json()
        stored += "".join(database.iterdump())
    assert OAuthAccessToken.objects.count() == 1
    assert not [each for each in (secret, code, tokens["access_token"], tokens["refresh_token"]) if each in stored]
