"""What every REST route shares. An app adds its routes to `routers` from its `api` module."""

import json
from typing import Any

from django.http import HttpRequest
from ninja import Router, Schema
from ninja.security import HttpBearer

from hermesbridge.auth.clients import Caller, caller_in
from hermesbridge.errors import BridgeError
from hermesbridge.registry import Registry

routers: Registry[tuple[str, Router]] = Registry("api")
"""Each with its prefix under `/api/v1/`."""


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
