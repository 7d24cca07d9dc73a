"""Sign-in links for the admin: one use, ten minutes."""

import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone

from hermesbridge.auth.tokens import digest
from hermesbridge.models import SignInLink

LIFETIME = timedelta(minutes=10)


def new_path() -> str:
    code = secrets.token_urlsafe(24)
    SignInLink.objects.create(code_hash=digest(code), expires_at=timezone.now() + LIFETIME)
    return f"/admin/enter/{code}/"


def redeem(code: str) -> User | None:
    used, _ = SignInLink.objects.filter(code_hash=digest(code), expires_at__gt=timezone.now()).delete()
    return User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first() if used else None
