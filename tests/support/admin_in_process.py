"""The admin in pytest's own process, for the fast tier."""

import html
import re

from django.contrib.auth.models import User

from tests.support.admin import ASKED, _Fields, form_of, save, send


class LocalAdmin:
    def __init__(self, client):
        self.http = client
        client.force_login(User.objects.get())

    def get(self, path):
        return html.unescape(self.http.get(f"/admin/{path}").text)

    def form(self, path):
        return form_of(self.http, f"/admin/{path}")

    def send(self, path, values):
        """Send a form, and leave any question unanswered."""
        return send(self.http, f"/admin/{path}", values, follow=True)

    def save(self, path, values=None, /, **changes):
        """Send a form, as it is now unless its values are given, agree to any question, and give the next page."""
        values = self.form(path) if values is None else values
        return html.unescape(save(self.http, f"/admin/{path}", values | changes, follow=True).text)

    def opens(self, path, /, **changes):
        """Send a form, and give the question's sentences without answering it. With no question, the edit is saved."""
        page = self.send(path, self.form(path) | changes).text
        assert 'errornote">' not in page
        return sentences(page)


def sentences(page):
    if ASKED not in page:
        return []
    listed = re.search(r"<ul>(.*?)</ul>", page[page.index("opens-more") :], re.DOTALL)[1]
    return [html.unescape(re.sub("</?code>", "`", each)) for each in re.findall("<li>(.*?)</li>", listed, re.DOTALL)]


def answer_in(page):
    return _Fields(page).values
