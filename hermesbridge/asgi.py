"""The routes behind the guard. Only `runserver` can serve this: the background loops start and stop with it."""

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.handlers.asgi import ASGIHandler
from django.urls import path, re_path

from hermesbridge.web import mcp_endpoint
from hermesbridge.web.guard import Guard

_mcp: Any = mcp_endpoint.application
_django: Any = ASGIStaticFilesHandler(ASGIHandler())
_routes: Any = [path("mcp", _mcp), re_path("", _django)]
_router: Any = ProtocolTypeRouter({"http": URLRouter(_routes)})

application = Guard(_router)
