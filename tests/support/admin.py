"""The admin over HTTP, filling in its forms as a browser would."""

import html
import re
from html.parser import HTMLParser

import httpx

from tests.support.processes import PATIENCE

ASKED = 'name="_agreed"'


def form_of(client, url):
    """Give what a browser would send from this page, read through Django's test client."""
    return _Fields(client.get(url).text).values


def send(client, url, values, **options):
    data = {name: "on" if value is True else value for name, value in values.items() if value is not False}
    return client.post(url, data, **options)


def save(client, url, values, **options):
    """Post through Django's test client, and agree if the admin asks about what that opens."""
    response = send(client, url, values, **options)
    return client.post(url, _Fields(response.text).values, **options) if ASKED in response.text else response


class _Fields(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.values, self._open = {}, None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        if tag == "input" and name and given.get("type") != "submit":
            if given.get("type") != "checkbox":
                self.values[name] = given.get("value", "")
            elif "checked" in given:
                self.values[name] = "on"
        elif tag in ("textarea", "select"):
            self._open = (tag, name)
            self.values[name] = ""
        elif tag == "option" and "selected" in given:
            self.values[self._open[1]] = given["value"]

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self.values[self._open[1]] += data.removeprefix("\n")

    def handle_endtag(self, tag):
        if tag in ("textarea", "select"):
            self._open = None


class KeyedBrowser(httpx.Client):
    """Does what the admin's scripts do: keeps the session's key, moves on, and sends the key with each request."""

    def send(self, request, **options):
        response = super().send(request, **options)
        if not (found := re.search(r'data-key="(\w+)" data-next="([^"]*)"', response.text)):
            return response
        self.headers["X-Session-Key"] = found[1]
        return self.get(response.url.join(html.unescape(found[2])))


class Admin:
    def __init__(self, bridge):
        self.bridge = bridge
        self.http = KeyedBrowser(trust_env=False, verify=False, timeout=PATIENCE, follow_redirects=True)
        assert self.http.get(bridge.run("login").stdout.strip()).url.path == "/admin/"

    def get(self, path):
        response = self.http.get(f"{self.bridge.url}/admin/{path}")
        assert response.status_code == 200, self.bridge.logs()
        return response.text

    def panel(self, name):
        """One panel of the dashboard."""
        return re.search(rf'<section id="panel-{name}".*?</section>', self.get(""), re.DOTALL)[0]

    def press(self, page, label, **more):
        """Send the first form that has this button, and give the page that follows."""
        form = next(form for form in re.findall(r"<form.*?</form>", page, re.DOTALL) if f">{label}</button>" in form)
        response = self.post(re.search(r'action="/admin/([^"]*)"', form)[1], _Fields(form).values | more)
        assert response.status_code == 200, self.bridge.logs()
        return response.text

    def form(self, path):
        return _Fields(self.get(path)).values

    def post(self, path, values, **headers):
        """Send a form, and agree if the admin asks about what it opens. True ticks a box, and False clears it."""
        response = self.ask(path, values, **headers)
        return self.ask(path, _Fields(response.text).values, **headers) if ASKED in response.text else response

    def ask(self, path, values, **headers):
        """Send a form, and leave any question unanswered."""
        data = {name: "on" if value is True else value for name, value in values.items() if value is not False}
        return self.http.post(
            f"{self.bridge.url}/admin/{path}", data=data, headers={"Origin": self.bridge.url} | headers
        )

    def submit(self, path, /, **changes):
        response = self.post(path, self.form(path) | changes)
        assert response.status_code == 200, self.bridge.logs()
        assert response.history, f"The form was refused: {response.text}"
        return response.text
