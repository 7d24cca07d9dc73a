"""The admin site, which the owner enters by a sign-in link or a password."""

import logging
import sqlite3
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.contrib import admin, auth, messages
from django.db import DatabaseError, IntegrityError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed, JsonResponse
from django.shortcuts import redirect, render
from django.template.response import TemplateResponse
from django.urls import URLPattern, URLResolver, path, reverse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from hermesbridge import config, owner_log
from hermesbridge.approvals import queue
from hermesbridge.auth import signin
from hermesbridge.dashboard import confirmation, local_time, menu, needs, panel, repeats
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.models import bridge_settings
from hermesbridge.storage import failures

logger = logging.getLogger(__name__)

_CLASH = "This clashes with something that was saved elsewhere meanwhile. Open the page again, to see how it is now."
_ONLY_A_BUTTON = "This address belongs to a button, and opening it does nothing. Press the button again."
_NOTHING_THERE = "Nothing is at this address. If it was a record, it may have passed its retention."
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
            path("jsi18n/", self.i18n_javascript),  # A script tag sends no session key, and this holds no secret.
            path("panels/", self.admin_view(panels), name="panels"),
            path("waiting/", self.admin_view(waiting), name="waiting"),
            path("dismiss/", self.admin_view(dismiss), name="dismiss"),
            path("switch/<key>/", self.admin_view(switch), name="switch"),
            *super().get_urls(),
        ]

    def has_permission(self, request: HttpRequest) -> bool:
        # The dashboard's buttons amount to the owner's shell, so there are no lesser users.
        return super().has_permission(request) and getattr(request.user, "is_superuser", False)

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        guarded = super().admin_view(repeats.once(_for_the_owner(view)), cacheable)

        @wraps(guarded)
        def wrapped(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if request.method != "POST" or self.has_permission(request) or request.path == reverse("admin:logout"):
                return guarded(request, *args, **kwargs)
            messages.error(request, "You had been signed out, so nothing was done. Sign in, and do it again.")
            return redirect(reverse("admin:login", query={"next": confirmation.page_to_return_to(request)}))

        return wrapped

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        pages = [page for page in self._registry.values() if hasattr(page, "section")]
        return super().each_context(request) | {
            "program": program.NAME,
            "menu": partial(menu.groups, pages, request.path),
            "switches": _switches,
        }

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> TemplateResponse:
        return super().index(request, {"panels": panel.render(request)})


def _for_the_owner(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Show times as the owner's clock has them, and whatever goes wrong as a page or a message of the admin's."""

    @wraps(view)
    def wrapped(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            with timezone.override(local_time.of(request)), owner_log.recording("in the admin"):
                response = view(request, *args, **kwargs)
                if isinstance(response, HttpResponseNotAllowed):
                    return _notice(request, 405, "Nothing was done", _ONLY_A_BUTTON)
                return response.render() if isinstance(response, TemplateResponse) else response
        except Http404:
            return _notice(request, 404, "No such page", _NOTHING_THERE)
        except (BridgeError, DatabaseError, sqlite3.Error) as error:
            message = failures.explain(error).message
            if not isinstance(error, BridgeError):
                logger.exception("%s failed.", request.path)
            if isinstance(error, IntegrityError):
                return _notice(request, 409, "Nothing was saved", _CLASH)
            if request.method != "POST" or not isinstance(error, BridgeError):  # A message is itself a write.
                return HttpResponse(message, content_type="text/plain; charset=utf-8", status=503)
            messages.error(request, message)
            return confirmation.back(request)

    return wrapped


def _notice(request: HttpRequest, status: int, title: str, text: str) -> HttpResponse:
    page = admin.site.each_context(request) | {"title": title, "text": text}
    return render(request, "admin/notice.html", page, status=status)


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
    return render(request, "dashboard/panels.html", {"panels": panel.render(request)})


@require_GET
def waiting(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"waiting": queue.count(), "switches": _switches()})


def _switches() -> dict[str, bool]:
    settings = bridge_settings()
    return {"read_only": settings.read_only, "paused": settings.paused}


@require_POST
def dismiss(request: HttpRequest) -> HttpResponse:
    needs.dismiss(request.POST.getlist("key"))
    return redirect("admin:index")


@require_POST
def switch(request: HttpRequest, key: str) -> HttpResponse:
    """Set a switch. It never toggles, so a second click or an old page cannot do the opposite of what it said."""

    def turn() -> HttpResponse:
        value = request.POST.get("value", "")
        if (key, value) not in _SWITCHED:
            raise Http404
        config.change({key: value})
        messages.success(request, _SWITCHED[key, value])
        return redirect("admin:index")

    return turn() if request.POST.get("value") == "true" else confirmation.ask_first(request, turn)
