"""Django's test client, which sends its session's key as the admin's scripts do."""

from django.test import Client

from hermesbridge.auth import sessions


class KeyedClient(Client):
    def request(self, **request):
        if cookie := self.cookies.get("hermesbridge_session"):
            request.setdefault("HTTP_X_SESSION_KEY", sessions.key_for(cookie.value))
        return super().request(**request)
