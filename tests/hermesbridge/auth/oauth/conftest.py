import asyncio
from datetime import timedelta

import pytest
from django.core.cache import cache
from django.utils import timezone

from hermesbridge import config
from hermesbridge.auth.oauth import loader
from hermesbridge.web.guard import Guard
from tests.support.oauth import TUNNEL, App


@pytest.fixture
def documents(monkeypatch):
    """Stands in for the hosts of metadata documents, so that nothing is fetched. `asked` lists what would have been."""
    loader.load()
    from oauth2_provider import cimd

    class Documents(dict):
        asked = []

    def fetch(_fetcher, address):
        published.asked.append(address)
        if address not in published:
            raise cimd.CIMDError("There is no such document.")
        return {"client_id": address} | published[address], 300

    published = Documents()
    monkeypatch.setattr(cimd.SafeMetadataFetcher, "fetch", fetch)
    cache.clear()
    return published


@pytest.fixture
def cloud(local_bridge, documents):
    """A bridge with OAuth on, a tunnel, and the remote client `cloud`."""
    config.change({"oauth_enabled": True, "tunnel_host": TUNNEL})
    local_bridge.run("client", "add", "cloud", "--remote")
    return local_bridge


@pytest.fixture
def app(cloud):
    app = App(cloud)
    assert app.register().status_code == 201
    return app


@pytest.fixture
def admitted():
    """Gives the caller that the guard makes of a token, or None if it refuses the request."""

    def admitted(token, path="/mcp", host=TUNNEL):
        callers = []

        async def behind(scope, *_):
            callers.append(scope["caller"])

        async def discard(_message):
            pass

        headers = [(b"host", host.encode()), (b"authorization", f"Bearer {token}".encode())]
        scope = {"path": path, "method": "POST", "client": ["127.0.0.1", 1], "headers": headers}
        asyncio.run(Guard(behind)(scope, None, discard))
        return callers[0] if callers else None

    return admitted


@pytest.fixture
def later(monkeypatch):
    """Moves Django's clock on by a `timedelta`'s arguments."""

    def later(**span):
        before = timezone.now
        monkeypatch.setattr(timezone, "now", lambda: before() + timedelta(**span))

    return later
