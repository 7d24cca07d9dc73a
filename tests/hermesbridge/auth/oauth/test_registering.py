"""Registration and metadata documents: open to anyone, bounded, and worth nothing without the owner."""

import json

import pytest

from hermesbridge import config
from hermesbridge.auth.oauth import pairing
from hermesbridge.models.oauth import OAuthAccessToken, OAuthApp
from tests.support.oauth import CALLBACK, App

DOCUMENT = "https://app.example.test/client.json"
DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"


def test_registering_gives_no_token_by_any_grant(cloud):
    app = App(cloud)
    assert app.register(grant_types=["client_credentials"]).json()["error"] == "invalid_client_metadata"
    answer = app.register(
        grant_types=["authorization_code", "client_credentials", "password", DEVICE_GRANT],
        token_endpoint_auth_method="client_secret_post",
    ).json()
    assert answer["grant_types"] == ["authorization_code", "refresh_token"]
    assert "registration_access_token" not in answer
    cloud.run("oauth", "open")
    for grant in ("client_credentials", "password", DEVICE_GRANT, "implicit", ""):
        form = {"client_secret": answer["client_secret"], "username": "owner", "password": "!", "device_code": "1"}
        assert app.ask_for_tokens(grant_type=grant, **form).status_code == 400
    assert not OAuthAccessToken.objects.exists()


def test_an_app_that_asked_for_a_secret_must_send_it(cloud):
    app = App(cloud)
    secret = app.register(token_endpoint_auth_method="client_secret_basic").json()["client_secret"]
    code = app.get_code("cloud")
    assert [app.trade(code, **form).status_code for form in ({}, {"client_secret": "wrong"})] == [401, 401]
    assert app.trade(code, client_secret=secret).status_code == 200
    form = {"grant_type": "refresh_token", "refresh_token": app.tokens["refresh_token"]}
    assert app.request("POST", "/oauth/token", data=form, auth=(app.client_id, secret)).status_code == 200


@pytest.mark.parametrize(
    "uri",
    [
        *("http://app.example.test/", "javascript:alert(1)", "cursor://app/callback", "https://a.test/#x", "", 7),
        *("https://a.test/ https://b.test/", "https://a.test@b.test/", "https://аpp.test/", "https://a.test/\ud800"),
    ],
)
def test_an_unsafe_redirect_is_left_out(cloud, uri):
    def register(*uris):
        return App(cloud).request("POST", "/oauth/register", content=json.dumps({"redirect_uris": uris})).json()

    assert register(uri)["error"] == "invalid_redirect_uri"
    assert register(uri, CALLBACK)["redirect_uris"] == [CALLBACK]


@pytest.mark.parametrize("path", ["/oauth/register", "/oauth/token", "/oauth/revoke"])
def test_bad_bodies_get_an_oauth_error(app, path):
    bodies = (b"", b"[]", b"\xff\xfe", b"[" * 5000, b"a=%zz", b"a&" * 2000, b'{"redirect_uris": {}}', b"x" * 20_000)
    for body in (*bodies, b"grant_type=refresh_token&token=x&refresh_token=x&client_id=%00"):
        for kind in ("application/json", "application/x-www-form-urlencoded", "multipart/form-data"):
            answer = app.request("POST", path, content=body, headers={"Content-Type": kind})
            assert (answer.status_code in (400, 401), "error" in answer.json()) == (True, True), body[:20]
    assert app.request("GET", path).status_code == 405


def test_registrations_are_bounded_and_cannot_crowd_out_the_owner_s(app, cloud, monkeypatch, later):
    monkeypatch.setattr(pairing, "MAX_UNAPPROVED_APPS", 3)
    app.sign_in("cloud")
    cloud.run("oauth", "close")
    assert [App(cloud).register().status_code for _ in range(4)] == [201, 201, 201, 429]

    cloud.run("oauth", "open")
    waiting = App(cloud)
    waiting.register()
    page = waiting.visit().text
    assert {App(cloud).register().status_code for _ in range(5)} == {201}
    assert (OAuthApp.objects.count(), waiting.visit().text) == (4, page)

    later(days=40)
    pairing.forget_expired()
    assert [each.client_id for each in OAuthApp.objects.all()] == [app.client_id]
    app.sign_in("cloud")
    later(days=181)
    pairing.forget_expired()
    assert not OAuthApp.objects.exists()


@pytest.mark.parametrize(
    "document",
    [
        {"token_endpoint_auth_method": "none"},
        {"grant_types": ["authorization_code", "refresh_token", DEVICE_GRANT]},
        {
            "token_endpoint_auth_method": "private_key_jwt",
            "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
        },
    ],
)
def test_an_app_signs_in_by_its_document_which_is_fetched_once(cloud, documents, admitted, later, document):
    config.change({"oauth_metadata_hosts": "APP.example.test"})
    documents[DOCUMENT] = {"client_name": "Described", "redirect_uris": [CALLBACK]} | document
    app = App(cloud, client_id=DOCUMENT).sign_in("cloud")
    later(minutes=6)
    assert app.refresh().status_code == 200
    assert admitted(app.tokens["access_token"]).name == "cloud"
    assert documents.asked == [DOCUMENT]


@pytest.mark.parametrize(
    "document",
    [
        {"client_id": "https://app.example.test/another.json"},
        {"token_endpoint_auth_method": "private_key_jwt"},
        {"grant_types": ["implicit"]},
        {"redirect_uris": ["http://app.example.test/"]},
    ],
)
def test_a_document_that_does_not_fit_is_refused(cloud, documents, document):
    config.change({"oauth_metadata_hosts": "app.example.test"})
    documents[DOCUMENT] = {"redirect_uris": [CALLBACK]} | document
    cloud.run("oauth", "open")
    assert App(cloud, client_id=DOCUMENT).visit().status_code == 400
    assert (documents.asked, OAuthApp.objects.count()) == ([DOCUMENT], 0)


def test_nothing_is_fetched_from_other_hosts_or_at_other_times(cloud, documents):
    config.change({"oauth_metadata_hosts": "app.example.test"})
    app = App(cloud, client_id=DOCUMENT)
    assert app.visit().status_code == 403
    cloud.run("oauth", "open")
    assert app.trade("code").status_code == 401
    for host in ("other.example.test", "x.app.example.test", "app.example.test:8443", "app.example.test@other.test"):
        assert "oauth_metadata_hosts" in app.visit(client_id=f"https://{host}/client.json").text
    config.change({"oauth_metadata_hosts": ""})
    assert app.visit().status_code == 400
    server = app.request("GET", "/.well-known/oauth-authorization-server").json()
    assert (server["client_id_metadata_document_supported"], documents.asked) == (False, [])
