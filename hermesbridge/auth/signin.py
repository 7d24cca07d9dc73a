"""Signing in to the admin: by a link that works once, or by a password that cannot be guessed quickly."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import wraps

from django.contrib import admin
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from hermesbridge.auth.tokens import digest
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
                return _too_soon(request, seconds)
            response = login(request)
            _failures.count = 0 if response.status_code == 302 else _failures.count + 1
            if _failures.count >= FREE_TRIES:
                seconds = min(FIRST_WAIT_SECONDS * 2 ** (_failures.count - FREE_TRIES), LONGEST_WAIT_SECONDS)
                _failures.next_try = time.monotonic() + seconds
                logger.warning("%d wrong passwords in a row. No other is tried for %d s.", _failures.count, seconds)
            return response

    return view


def _too_soon(request: HttpRequest, seconds: int) -> HttpResponse:
    page = admin.site.each_context(request) | {"title": "Too many wrong passwords", "seconds": seconds}
    response = render(request, "admin/too_soon.html", page, status=429)
    response["Retry-After"] = seconds
    return response


def forget_links() -> None:
    SignInLink.objects.all().delete()


def forget_expired(_cutoff: datetime) -> None:
    SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
