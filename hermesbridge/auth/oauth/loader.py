"""Loading django-oauth-toolkit when it is first needed.

In `INSTALLED_APPS` it would import its cryptography and read its own migrations at the start of every command, for a
feature that most owners leave off. Its tables are made by the bridge's migrations: see `models/oauth.py`.
"""

import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from django.apps import AppConfig, apps
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt

_APP = "oauth2_provider"
_lock = threading.Lock()


def view(name: str) -> Callable[[HttpRequest], HttpResponse]:
    """Give a view that loads the toolkit and then calls the one of that name in `toolkit/views.py`."""

    @csrf_exempt  # None of them reads a cookie.
    @never_cache
    def serve(request: HttpRequest) -> HttpResponse:
        response: HttpResponse = getattr(load(), name)(request)
        return response

    return serve


def load() -> ModuleType:
    """Add the toolkit to Django's apps, and give the module of views."""
    with _lock:
        if not apps.is_installed(_APP):
            app = AppConfig.create(_APP)
            app.apps, app.models = apps, apps.all_models[_APP]
            apps.app_configs = apps.app_configs | {_APP: app}  # A new dict, since another thread may be in the old one.
            import_module("hermesbridge.auth.oauth.toolkit.models")
        return import_module("hermesbridge.auth.oauth.toolkit.views")
