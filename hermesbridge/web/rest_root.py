"""`/api/v1`: every app's routes under one django-ninja API, failing in one shape."""

from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError

from hermesbridge import __version__
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from hermesbridge.storage import failures
from hermesbridge.web.rest import ClientToken, routers


def report_failure(_request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    if isinstance(error, ValidationError):
        problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors[:5])
        error = BridgeError("invalid_arguments", f"{clip('; '.join(problems), 1000)}.", "Correct this and call again.")
    elif isinstance(error, HttpError):
        error = BridgeError("invalid_request", f"{error}.", "See /api/v1/openapi.json.", status=error.status_code)
    elif isinstance(error, DatabaseError):
        error = failures.explain(error)
    assert isinstance(error, BridgeError)
    return JsonResponse(error.as_json(), status=error.status, headers=error.headers)


# No docs page: it loads its scripts from a CDN.
api = NinjaAPI(title="Hermes Bridge", version=__version__, urls_namespace="api", auth=ClientToken(), docs_url=None)
for kind in (BridgeError, ValidationError, HttpError, DatabaseError):
    api.add_exception_handler(kind, report_failure)
for prefix, router in routers:
    api.add_router(prefix, router)
