"""The routes behind the guard. Only `runserver` can serve this: the background loops start and stop with it."""

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.handlers.asgi import ASGIHandler
from django.urls import path, re_path

from hermesbridge.web.guard import Guard
from hermesbridge.web.route_policies import policies

_django: Any = ASGIStaticFilesHandler(ASGIHandler())
_routes: Any = [*(path(each.path[1:], each.application) for each in policies if each.application), re_path("", _django)]
_router: Any = ProtocolTypeRouter({"http": URLRouter(_routes)})

application = Guard(_router)
