"""Where a button leads once it has been pressed."""

from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme


def origin(request: HttpRequest) -> str:
    """Give the admin page on which a button was pressed, or the dashboard if that is not known."""
    wanted = request.POST.get("next") or request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(wanted, request.get_host()):
        return reverse("admin:index")
    page = urlsplit(wanted)._replace(scheme="", netloc="")
    return page.geturl() if page.path.startswith(reverse("admin:index")) else reverse("admin:index")


def back(request: HttpRequest) -> HttpResponse:
    return redirect(origin(request))
