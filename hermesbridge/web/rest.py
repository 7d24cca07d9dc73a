"""`/api/v1`: every app's routes under one django-ninja API, which fails in one shape, and what those routes share."""

import json
from typing import Any

from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import NinjaAPI, Schema
from ninja.errors import HttpError, ValidationError
from ninja.security import HttpBearer

from hermesbridge import __version__, hooks
from hermesbridge.auth.clients import Caller, caller_in
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit
from hermesbridge.lib.text import clip
from hermesbridge.storage import failures


class Problem(Schema):
    code: str
    message: str


class Failure(Schema):
    ok: bool = False
    error: Problem
    retryable: bool
    retry_after: int | None = None


FAILURES: dict[Any, Any] = {frozenset({400, 401, 403, 404, 409, 413, 429, 500, 503}): Failure}
"""Add these to a route's `response`, so that the OpenAPI document lists them."""
OBJECT: dict[Any, Any] = {200: dict[str, Any], **FAILURES}
"""The `response` of a route that answers with a JSON object."""


def in_body(schema: dict[str, Any]) -> dict[str, Any]:
    """Give the `openapi_extra` of a route that leaves its body to the gate."""
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def caller_of(request: HttpRequest) -> Caller:
    return caller_in(request.scope)  # type: ignore[attr-defined]


def json_body(request: HttpRequest) -> Any:
    """Give the body as JSON; an empty one counts as an empty object."""
    try:
        return json.loads(request.body or b"{}")
    except (ValueError, RecursionError) as error:
        raise BridgeError("invalid_json", f"The body is not usable JSON ({error}).", "Send one JSON object.") from None


class ClientToken(HttpBearer):
    """Names the scheme in the OpenAPI document. The guard has checked the token already."""

    def authenticate(self, request: HttpRequest, token: str) -> Caller:
        return caller_of(request)


def report_failure(_request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    failure = _as_bridge_error(error)
    return JsonResponse(failure.as_json(), status=failure.status, headers=failure.headers)


def _as_bridge_error(error: Exception | type[Exception]) -> BridgeError:
    if isinstance(error, ValidationError):
        problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors[:5])
        error = BridgeError("invalid_arguments", f"{clip('; '.join(problems), 1000)}.", "Correct this and call again.")
    elif isinstance(error, HttpError):
        error = BridgeError("invalid_request", f"{error}.", "See /api/v1/openapi.json.", status=error.status_code)
    elif isinstance(error, DatabaseError):
        error = failures.explain(error)
    assert isinstance(error, BridgeError)
    return error


def _record_and_report(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    """A request that cannot be read never reaches the gate, so its record is made here. Every route is a coroutine."""
    failure = _as_bridge_error(error)
    if isinstance(error, ValidationError | HttpError) or failure.code == "invalid_json":
        caller, route = caller_of(request), request.path.removeprefix("/api/v1/").removeprefix("tools/")
        entry = audit.AuditEntry()
        entry.refuse(failure)
        if not audit.passes_over_refusal(caller, failure.code):
            audit.note(caller.name, route, "", entry.outcome, 0, entry.detail)
    return report_failure(request, failure)


def build_api() -> NinjaAPI:
    # No docs page: it loads its scripts from a CDN.
    api = NinjaAPI(title="Hermes Bridge", version=__version__, urls_namespace="api", auth=ClientToken(), docs_url=None)
    for kind in (BridgeError, ValidationError, HttpError, DatabaseError):
        api.add_exception_handler(kind, _record_and_report)
    for prefix, router in hooks.rest_routers:
        api.add_router(prefix, router)
    return api
