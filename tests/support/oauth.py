"""An app that signs in with OAuth, step by step."""

import base64
import hashlib
import re
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

TUNNEL = "bridge.example.test"
CALLBACK = "https://app.example.test/callback"


def code_on(page):
    return re.search(r'id="code">([A-Z]{4}-[A-Z]{4})<', page)[1]


def parameters_of(redirect):
    assert redirect.status_code == 302, redirect.text
    return dict(parse_qsl(urlsplit(redirect.headers["Location"]).query))


class App:
    """It calls through the tunnel, or with `host=None` from this machine."""

    def __init__(self, bridge, host=TUNNEL, client_id=None, redirect_uri=CALLBACK):
        self.bridge, self.client_id, self.redirect_uri = bridge, client_id, redirect_uri
        self.headers = {"Host": host} if host else {}
        self.issuer = f"https://{host}" if host else bridge.url
        self.resource = f"{self.issuer}/mcp"
        self.verifier, self.tokens = secrets.token_urlsafe(32), {}

    def request(self, method, path, headers=(), **options):
        return self.bridge.request(method, path, headers=self.headers | dict(headers), **options)

    def register(self, **changes):
        metadata = {"client_name": "Test app", "redirect_uris": [self.redirect_uri]}
        answer = self.request("POST", "/oauth/register", json=metadata | changes)
        self.client_id = answer.json().get("client_id", self.client_id)
        return answer

    def address(self, **changes):
        """The path of its sign-in page. A value of None leaves a parameter out."""
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).rstrip(b"=")
        query = {"response_type": "code", "client_id": self.client_id, "redirect_uri": self.redirect_uri}
        query |= {"code_challenge": challenge, "code_challenge_method": "S256", "state": "a b&c"}
        query |= {"resource": self.resource, **changes}
        return "/oauth/authorize?" + urlencode({name: value for name, value in query.items() if value is not None})

    def visit(self, **changes):
        return self.request("GET", self.address(**changes))

    def get_code(self, client, **changes):
        """Have the owner approve a sign-in, and give the authorization code."""
        if not self.client_id:
            self.register()
        self.bridge.run("oauth", "open")
        self.bridge.run("oauth", "approve", code_on(self.visit(**changes).text), "--client", client)
        return parameters_of(self.visit(**changes))["code"]

    def ask_for_tokens(self, **form):
        answer = self.request("POST", "/oauth/token", data={"client_id": self.client_id} | form)
        if answer.status_code == 200:
            self.tokens = answer.json()
        return answer

    def trade(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": self.redirect_uri}
        return self.ask_for_tokens(grant_type="authorization_code", **form | {"resource": self.resource} | changes)

    def refresh(self, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": self.tokens["refresh_token"]}
        return self.ask_for_tokens(**form | changes)

    def sign_in(self, client, **changes):
        answer = self.trade(self.get_code(client, **changes))
        assert answer.status_code == 200, answer.text
        return self

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.tokens['access_token']}", "Accept": "application/json"}
