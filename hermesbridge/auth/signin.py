"""Signing in to the admin: by a link that works once, or by a password that cannot be guessed quickly.

The admin's sessions, each of which needs a key as well as its cookie.

A browser sends a cookie to every port of its host, so any server on this machine may get it. The key is in
`localStorage`, which is separate for each port. It travels in three steps:

1. A redirect that begins a session is replaced by a page that stores the key, and then moves on.
2. A link cannot carry the key. So it is answered with a page that asks for the same address again, with the key.
3. The admin's scripts add the key to each form that is posted, and to each of their own requests.
"""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import wraps

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.sessions.middleware import SessionMiddleware
from django.contrib.sessions.models import Session
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.crypto import constant_time_compare, salted_hmac

from hermesbridge.auth.tokens import digest
from hermesbridge.lib import program
from hermesbridge.models import SignInLink

LIFETIME = timedelta(minutes=10)
FREE_TRIES = 5
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 30, 900

logger = logging.getLogger(__name__)


@dataclass
class _Failures:
    """The wrong passwords since the last right one. All come from this machine, so one count serves every name."""

    count: int = 0
    next_try: float = 0


_failures = _Failures()
_one_at_a_time = threading.Lock()


def new_path() -> str:
    code = secrets.token_urlsafe(24)
    SignInLink.objects.create(code_hash=digest(code), expires_at=timezone.now() + LIFETIME)
    return f"/admin/enter/{code}/"


def redeem(code: str) -> User | None:
    used, _ = SignInLink.objects.filter(code_hash=digest(code), expires_at__gt=timezone.now()).delete()
    return User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first() if used else None


def throttled(login: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Wrap the admin's login view, so that after a few wrong passwords each further one doubles a wait."""

    @wraps(login)
    def view(request: HttpRequest) -> HttpResponse:
        if request.method in ("GET", "HEAD"):
            return login(request)
        with _one_at_a_time:
            if (seconds := math.ceil(_failures.next_try - time.monotonic())) > 0:
                return _too_soon(seconds)
            response = login(request)
            _failures.count = 0 if response.status_code == 302 else _failures.count + 1
            if _failures.count >= FREE_TRIES:
                seconds = min(FIRST_WAIT_SECONDS * 2 ** (_failures.count - FREE_TRIES), LONGEST_WAIT_SECONDS)
                _failures.next_try = time.monotonic() + seconds
                logger.warning("%d wrong passwords in a row. No other is tried for %d s.", _failures.count, seconds)
            return response

    return view


def _too_soon(seconds: int) -> HttpResponse:
    text = (
        f"There were too many wrong passwords. Try again in {seconds} seconds, or run `{program.NAME} login`, whose "
        "link needs none."
    )
    return HttpResponse(text, "text/plain; charset=utf-8", status=429, headers={"Retry-After": seconds})


HEADER = "X-Session-Key"
FIELD = "_session_key"


def key_for(cookie: str) -> str:
    return salted_hmac(__name__, cookie, algorithm="sha256").hexdigest()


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
        is_new = cookie and cookie.value not in ("", request.COOKIES.get(settings.SESSION_COOKIE_NAME))
        if not (cookie and is_new and response.status_code == 302):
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


def forget_links() -> None:
    SignInLink.objects.all().delete()


def forget_expired(_cutoff: datetime) -> None:
    SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
