from django.contrib import admin
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.utils.module_loading import import_string
from django.views.decorators.http import require_safe
from django.views.generic import RedirectView

from hermesbridge.web.guard import not_found
from hermesbridge.web.rest_root import api


@require_safe
def health(_request: HttpRequest) -> HttpResponse:
    return JsonResponse({"ok": True})


def handler404(_request: HttpRequest, exception: Exception) -> HttpResponse:
    return JsonResponse(not_found().as_json(), status=404)


urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("health", health),
    path(".well-known/agent-card.json", import_string("a2a.serving.card.view")),
    path("admin/", admin.site.urls),
    path("api/v1/", api.urls),
]
