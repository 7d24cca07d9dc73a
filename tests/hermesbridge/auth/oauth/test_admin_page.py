"""Pairing and revoking in the admin."""

import pytest
from django.contrib.auth.models import User

from hermesbridge import config
from hermesbridge.models import Client, OAuthGrant
from tests.support.oauth import TUNNEL, App, code_on, parameters_of

PAGE = "/admin/hermesbridge/oauthgrant/"


@pytest.fixture
def press(client, cloud):
    """Sends a form as the owner, and gives the page that follows."""
    client.force_login(User.objects.get())
    return lambda path, **form: client.post(path, form, headers={"Referer": PAGE}, follow=True).text


def test_the_owner_opens_pairing_types_the_code_and_revokes(cloud, client, press, admitted):
    app = App(cloud)
    app.register(client_name="<i>Chat</i>")
    assert 'name="code"' not in client.get(PAGE).text
    assert f"https://{TUNNEL}/mcp" in press(f"{PAGE}open/")
    code, page = code_on(app.visit().text), client.get(PAGE).text
    assert "&lt;i&gt;Chat&lt;/i&gt;”, which returns to app.example.test" in page
    assert "cloud (workbench; remote)" in page
    assert code not in page

    assert "No waiting sign-in shows" in press(f"{PAGE}approve/", code="AAAA-AAAA", client="cloud")
    approved = press(f"{PAGE}approve/", code=code, client="cloud")
    assert ("Its access goes to app.example.test" in approved, "<i>Chat" in approved) == (True, False)
    token = app.trade(parameters_of(app.visit())["code"]).json()["access_token"]
    assert "An app can ask to sign in only while" in press(f"{PAGE}close/")
    assert admitted(token)

    grant = OAuthGrant.objects.get()
    assert "Revoke</button>" in client.get(f"{PAGE}{grant.pk}/change/").text
    assert "Revoked “" in press(f"{PAGE}{grant.pk}/do/revoke/")
    assert not admitted(token)


def test_nothing_happens_without_a_sign_in_or_by_a_link(app, client):
    assert 'data-next="/admin/login/' in client.post(f"{PAGE}open/").text
    client.force_login(User.objects.get())
    assert client.get(f"{PAGE}open/").status_code == 405
    assert app.visit().status_code == 403
    config.change({"oauth_enabled": False})
    assert "OAuth is off" in client.get(PAGE).text


def test_deleting_a_client_takes_its_grants(app, press):
    app.sign_in("cloud").refresh()
    press(f"/admin/hermesbridge/client/{Client.objects.get().pk}/delete/", post="yes")
    assert (Client.objects.count(), OAuthGrant.objects.count()) == (0, 0)


def test_a_user_can_be_deleted_once_the_toolkit_is_loaded(app, press):
    second = User.objects.create_superuser("second")
    press(f"/admin/auth/user/{second.pk}/delete/", post="yes")
    assert not User.objects.filter(username="second").exists()
