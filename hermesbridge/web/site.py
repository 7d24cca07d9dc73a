"""The admin site, which the owner enters by a sign-in link or a password."""

from django.contrib import admin, auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, URLResolver, path
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from hermesbridge import program, signin


class OwnerSite(admin.AdminSite):
    site_header = site_title = "Hermes Bridge"
    index_title = "Overview"
    site_url = None

    def get_urls(self) -> list[URLPattern | URLResolver]:
        return [path("enter/<code>/", enter, name="enter"), *super().get_urls()]


@never_cache
@require_GET
def enter(request: HttpRequest, code: str) -> HttpResponse:
    if owner := signin.redeem(code):
        auth.login(request, owner)
    elif not request.user.is_authenticated:
        messages.error(request, f"That link was used or has expired. `{program.NAME} login` prints a new one.")
    return redirect("admin:index")
