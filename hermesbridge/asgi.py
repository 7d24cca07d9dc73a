"""The routes behind the guard. Only `runserver` can serve this: the background loops start and stop with it."""

from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.handlers.asgi import ASGIHandler
from django.urls import path, re_path

from hermesbridge import hooks, startup
from hermesbridge.web.guard import Guard, Receive, Scope, Send


class _RestHandler(ASGIHandler):
    """Django keeps a thread for each open request. REST's views are async and may wait for hours, so they share one."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:  # type: ignore[override]
        await self.handle(scope, receive, send)  # type: ignore[arg-type]


startup.register_apps()
_rest: Any = _RestHandler()
_django: Any = ASGIStaticFilesHandler(ASGIHandler())
_routes: Any = [
    *(path(each.path[1:], each.application) for each in hooks.routes if each.application),
    re_path("^(?=api/v1/)", _rest),
    re_path("", _django),
]
_router: Any = ProtocolTypeRouter({"http": URLRouter(_routes)})

application = Guard(_router)
