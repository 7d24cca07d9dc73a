"""The routes behind the guard. Only `runserver` can serve this: the background loops start and stop with it."""

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.handlers.asgi import ASGIHandler
from django.urls import path, re_path
from django.utils.module_loading import import_string

from hermesbridge.web import mcp_endpoint
from hermesbridge.web.guard import Guard

_mcp: Any = mcp_endpoint.application
_a2a: Any = import_string("a2a.serving.endpoint.application")
_django: Any = ASGIStaticFilesHandler(ASGIHandler())
_routes: Any = [path("mcp", _mcp), path("a2a/rpc", _a2a), re_path("", _django)]
_router: Any = ProtocolTypeRouter({"http": URLRouter(_routes)})

application = Guard(_router)
