"""The paths that Django serves."""

import sys

from django.contrib import admin
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.http import require_safe
from django.views.defaults import server_error
from django.views.generic import RedirectView

from hermesbridge import hooks, startup
from hermesbridge.auth import signin
from hermesbridge.storage import failures
from hermesbridge.web import rest
from hermesbridge.web.guard import not_found


@require_safe
def health(_request: HttpRequest) -> HttpResponse:
    return JsonResponse({"ok": True})


def handler404(_request: HttpRequest, exception: Exception) -> HttpResponse:
    return JsonResponse(not_found().as_json(), status=404)


def handler500(request: HttpRequest) -> HttpResponse:
    if not failures.is_of_storage(cause := sys.exception()):
        return server_error(request)
    error = failures.of_storage(cause)
    if request.path.startswith("/admin/"):
        return HttpResponse(error.message, status=error.status, content_type="text/plain; charset=utf-8")
    return JsonResponse(error.as_json(), status=error.status)


startup.register_apps()
api = rest.build_api()
urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("health", health),
    *(path(each.path[1:], each.view) for each in hooks.routes if each.view),
    path("admin/login/", signin.throttled(admin.site.login)),
    path("admin/", admin.site.urls),
    path("api/v1/", api.urls),
]
