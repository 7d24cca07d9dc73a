"""What runs when the server starts, what it keeps running, and what it serves.

`runserver` readies the database, calls `register_apps` and `run_steps`, and then listens. `register` has the core's
part, and each app has its own in a `startup.py`.
"""

import asyncio
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from importlib import import_module

from django.conf import settings
from django.contrib import admin
from django.contrib.sessions.models import Session
from django.http import HttpResponse

from hermesbridge import api, hooks, panels, retention
from hermesbridge.approvals import queue, sources
from hermesbridge.auth import signin, standing_rights
from hermesbridge.auth.oauth import discovery, grants, loader, pairing
from hermesbridge.background import pools, supervisor
from hermesbridge.chat import endpoint as chat_endpoint
from hermesbridge.chat import outbox
from hermesbridge.chat import pairing as chat_pairing
from hermesbridge.dashboard import needs
from hermesbridge.gate import access, audit, restarts
from hermesbridge.hermes_plugin import chat_terms
from hermesbridge.models import Approval, ChatPairing, SignInLink
from hermesbridge.models.oauth import OAuthAccessToken, OAuthGrant, OAuthPairing, OAuthRequest
from hermesbridge.storage import backups, clock, config_cache, copies, reserve, tool_lists
from hermesbridge.storage.clock import Deadline
from hermesbridge.web import mcp
from hermesbridge.web.routes import RoutePolicy


@cache
def register_apps() -> None:
    """Load the admin's pages, and have each app fill the server's hooks. A second call does nothing."""
    admin.autodiscover()
    for app in settings.BRIDGE_APPS:
        import_module(f"{app}.startup").register()


def run_steps() -> None:
    for step in hooks.startup_steps:
        step()


def register() -> None:
    hooks.startup_steps += [sources.settle_after_restart, pools.start_threads, reserve.keep, _find_temporary_folder]
    hooks.loops += [
        audit.write_batches,
        audit.sum_up_refusals_each_minute,
        clock.watch,
        _leave_a_replaced_folder,
        _watch_configuration,
        _keep_the_reserve,
        _apply_retention,
    ]
    hooks.after_config_change += [access.end_withdrawn_calls, _save_tool_lists, _note_rights, chat_endpoint.publish_key]
    hooks.cleanups += [
        audit.forget,
        queue.forget,
        needs.forget,
        outbox.forget,
        sources.erase_secrets_of_unconfirmed,
        backups.forget,
        signin.forget_expired,
    ]
    token_seconds: int = settings.OAUTH2_PROVIDER["ACCESS_TOKEN_EXPIRE_SECONDS"]  # type: ignore[assignment]
    hooks.deadlines += [
        Deadline(SignInLink, "expires_at", signin.LIFETIME),
        Deadline(Session, "expire_date", timedelta(seconds=settings.SESSION_COOKIE_AGE)),
        Deadline(OAuthPairing, "expires_at", pairing.LIFETIME),
        Deadline(OAuthRequest, "expires_at", pairing.LIFETIME),
        Deadline(OAuthGrant, "expires_at", grants.IDLE_LIFETIME),
        Deadline(OAuthAccessToken, "expires", timedelta(seconds=token_seconds)),
        Deadline(ChatPairing, "expires_at", chat_pairing.LIFETIME),
    ]
    timed_here = {"source__in": sources.TIMED_HERE, "state": Approval.State.WAITING}
    hooks.deadlines += [Deadline(Approval, column, sources.wait, timed_here) for column in ("approve_by", "lapses_at")]

    hooks.routes += [
        RoutePolicy("/mcp", through_tunnel=True, needs_token=True, token_in_path=True, application=mcp.application),
        _oauth_route(discovery.RESOURCE_METADATA, discovery.resource_metadata),
        _oauth_route(discovery.SERVER_METADATA, discovery.server_metadata),
        _oauth_route(discovery.AUTHORIZE, loader.view("authorize")),
        _oauth_route(discovery.REGISTER, loader.view("register")),
        _oauth_route(discovery.TOKEN, loader.view("token")),
        _oauth_route(discovery.REVOKE, loader.view("revoke")),
        RoutePolicy("/health", through_tunnel=True),
        RoutePolicy(chat_terms.ROUTE, application=chat_endpoint.application),
        RoutePolicy("/api/v1/", needs_token=True),
        RoutePolicy("/admin/"),
        RoutePolicy("/static/"),
        RoutePolicy(""),
    ]
    hooks.rest_routers += [("", api.router)]

    hooks.panels += [
        panels.needs_you,
        panels.checklist,
        panels.kill_switch,
        panels.paused,
        panels.last_day,
        panels.calls,
        panels.refusals,
        panels.clients,
    ]
    hooks.needs += [panels.closed_ports]
    hooks.checklist += [panels.connect_a_client]
    hooks.charts += [panels.CALLS_CHART]


def _oauth_route(path: str, view: Callable[..., HttpResponse]) -> RoutePolicy:
    return RoutePolicy(path, through_tunnel=True, view=view, is_served=discovery.is_on)


def _find_temporary_folder() -> None:
    """Have Python find it now. With no file descriptor left, its search would blame the folder."""
    with suppress(FileNotFoundError):  # Whatever needs the folder reports that there is none.
        tempfile.gettempdir()


async def _leave_a_replaced_folder() -> None:
    """End the server once the owner's commands would no longer reach its database. It refuses calls already."""
    while not copies.is_displaced():
        await asyncio.sleep(0.25)
    signal.raise_signal(signal.SIGTERM)


async def _watch_configuration() -> None:
    seen = None
    while not copies.is_displaced():
        if (revision := config_cache.revision()) != seen:
            seen = revision
            supervisor.config_changed.notify()
        await asyncio.sleep(0.25)


async def _keep_the_reserve() -> None:
    while True:
        await asyncio.sleep(1)
        await pools.quick(reserve.keep)


async def _save_tool_lists() -> None:
    await pools.slow(lambda: tool_lists.save(config_cache.revision(), restarts.tool_lists()))


async def _note_rights() -> None:
    await pools.database(standing_rights.note)


async def _apply_retention() -> None:
    while True:
        await pools.storing(retention.apply)
        await asyncio.sleep(3600)
