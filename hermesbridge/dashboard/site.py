"""The admin site, which the owner enters by a sign-in link or a password."""

import sqlite3
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.apps import apps
from django.contrib import admin, auth, messages
from django.db import DatabaseError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.response import TemplateResponse
from django.urls import URLPattern, URLResolver, path
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from hermesbridge import config
from hermesbridge.auth import signin
from hermesbridge.dashboard import local_time, registry
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.storage import failures

_SWITCHED = {
    ("read_only", "true"): "The kill switch is on. Running commands and workers are being ended.",
    ("read_only", "false"): "The kill switch is off. Clients may do what the settings allow.",
    ("paused", "true"): "Paused. Every client's call is refused.",
    ("paused", "false"): "No longer paused.",
}


class OwnerSite(admin.AdminSite):
    site_header = site_title = "Hermes Bridge"
    index_title = "Dashboard"
    index_template = "dashboard/page.html"
    site_url = None

    def get_urls(self) -> list[URLPattern | URLResolver]:
        return [
            path("enter/<code>/", enter, name="enter"),
            path("panels/", self.admin_view(panels), name="panels"),
            path("switch/<key>/", self.admin_view(switch), name="switch"),
            *super().get_urls(),
        ]

    def has_permission(self, request: HttpRequest) -> bool:
        """The dashboard's buttons amount to the owner's shell, so there are no lesser users."""
        return super().has_permission(request) and getattr(request.user, "is_superuser", False)

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        return super().admin_view(_for_the_owner(view), cacheable)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        return super().each_context(request) | {"program": program.NAME}

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """In the order of INSTALLED_APPS, which has the most used first."""
        order = [app.label for app in apps.get_app_configs()]
        return sorted(super().get_app_list(request, app_label), key=lambda app: order.index(app["app_label"]))

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> TemplateResponse:
        return super().index(request, {"panels": registry.render(request)})


def _for_the_owner(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Times are local, and a button that fails says why on the dashboard."""

    @wraps(view)
    def wrapped(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            with timezone.override(local_time.of(request)):
                response = view(request, *args, **kwargs)
                return response.render() if isinstance(response, TemplateResponse) else response
        except (BridgeError, DatabaseError, sqlite3.Error) as error:
            message = failures.explain(error).message
            if request.method != "POST" or not isinstance(error, BridgeError):  # A message is itself a write.
                return HttpResponse(message, content_type="text/plain; charset=utf-8", status=503)
            messages.error(request, message)
            return redirect("admin:index")

    return wrapped


@never_cache
@require_GET
def enter(request: HttpRequest, code: str) -> HttpResponse:
    if owner := signin.redeem(code):
        auth.login(request, owner)
    elif not request.user.is_authenticated:
        messages.error(request, f"That link was used or has expired. `{program.NAME} login` prints a new one.")
    return redirect("admin:index")


@require_GET
def panels(request: HttpRequest) -> HttpResponse:
    """Render the panels alone, for the dashboard's refresh.

    It leaves the session alone, so it takes no message and revives no sign-in.
    """
    return render(request, "dashboard/panels.html", {"panels": registry.render(request)})


@require_POST
def switch(request: HttpRequest, key: str) -> HttpResponse:
    """It sets and never toggles, so a second click or a stale page cannot do the opposite of what its button said."""
    value = request.POST.get("value", "")
    if (key, value) not in _SWITCHED:
        raise Http404
    config.change({key: value})
    messages.success(request, _SWITCHED[key, value])
    return redirect("admin:index")
