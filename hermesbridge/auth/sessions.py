"""The admin's sessions, each of which needs a key as well as its cookie.

A browser sends a cookie to every port of its host, so any server on this machine may get it. The key is in
`localStorage`, which is separate for each port. It travels in three steps:

1. A redirect that begins a session is replaced by a page that stores the key, and then moves on.
2. A link cannot carry the key. So it is answered with a page that asks for the same address again, with the key.
3. The admin's scripts add the key to each form that is posted, and to each of their own requests.
"""

from django.conf import settings
from django.contrib.sessions.middleware import SessionMiddleware
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.cache import add_never_cache_headers
from django.utils.crypto import constant_time_compare, salted_hmac

HEADER = "X-Session-Key"
FIELD = "_session_key"


def key_for(cookie: str) -> str:
    return salted_hmac("hermesbridge.auth.sessions", cookie, algorithm="sha256").hexdigest()


class KeyedSessionMiddleware(SessionMiddleware):
    """A cookie that comes without its key counts as no cookie."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:  # type: ignore[override]
        cookie = request.COOKIES.get(settings.SESSION_COOKIE_NAME)
        lacks_key = cookie is not None and not constant_time_compare(_key_in(request), key_for(cookie))
        if lacks_key:
            del request.COOKIES[settings.SESSION_COOKIE_NAME]
        super().process_request(request)
        if lacks_key and _follows_a_link(request):
            return _as_page(HttpResponse(), "admin/session/asking_again.html", {})
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response = super().process_response(request, response)
        cookie = response.cookies.get(settings.SESSION_COOKIE_NAME)
        if cookie is None or response.status_code != 302:
            return response
        if cookie.value in ("", request.COOKIES.get(settings.SESSION_COOKIE_NAME)):  # No session begins.
            return response
        values = {"key": key_for(cookie.value), "next": response["Location"]}
        del response["Location"]
        return _as_page(response, "admin/session/beginning.html", values)


def _is_for_the_admin(request: HttpRequest) -> bool:
    return request.path.startswith(settings.SESSION_COOKIE_PATH)


def _key_in(request: HttpRequest) -> str:
    if not _is_for_the_admin(request):
        return ""
    return request.headers.get(HEADER) or request.POST.get(FIELD, "")


def _follows_a_link(request: HttpRequest) -> bool:
    wants_a_page = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
    return wants_a_page and _is_for_the_admin(request) and HEADER not in request.headers


def _as_page(response: HttpResponse, template: str, values: dict[str, str]) -> HttpResponse:
    response.status_code = 200
    response.content = render_to_string(template, values)
    response["Content-Length"] = len(response.content)
    add_never_cache_headers(response)
    return response
