"""The core's background work."""

import asyncio
import signal
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.utils import timezone

from hermesbridge import retention
from hermesbridge.approvals import queue, sources
from hermesbridge.auth import signin, standing_rights
from hermesbridge.auth.oauth import grants, pairing
from hermesbridge.background import pools, supervisor
from hermesbridge.gate import access, audit, restarts
from hermesbridge.models import Approval, SignInLink
from hermesbridge.models.oauth import OAuthAccessToken, OAuthGrant, OAuthPairing, OAuthRequest
from hermesbridge.storage import backups, clock, config_cache, copies, reserve, tool_lists

supervisor.startup_steps.add(sources.settle_after_restart)
supervisor.startup_steps.add(pools.start_threads)
supervisor.startup_steps.add(reserve.keep)
supervisor.loops.add(audit.write_batches)
supervisor.loops.add(audit.sum_up_refusals_each_minute)
supervisor.after_each_change(access.end_withdrawn_calls)
retention.cleanups.add(audit.forget)
retention.cleanups.add(queue.forget)
retention.cleanups.add(sources.erase_secrets_of_unconfirmed)
retention.cleanups.add(backups.forget)

copies.disowning.add(standing_rights.withdraw_ended)

supervisor.loops.add(clock.watch)
_TOKEN_LIFETIME = timedelta(seconds=settings.OAUTH2_PROVIDER["ACCESS_TOKEN_EXPIRE_SECONDS"])  # type: ignore[arg-type]
clock.deadlines.add(clock.Deadline(SignInLink, "expires_at", signin.LIFETIME))
clock.deadlines.add(clock.Deadline(Session, "expire_date", timedelta(seconds=settings.SESSION_COOKIE_AGE)))
clock.deadlines.add(clock.Deadline(OAuthPairing, "expires_at", pairing.LIFETIME))
clock.deadlines.add(clock.Deadline(OAuthRequest, "expires_at", pairing.LIFETIME))
clock.deadlines.add(clock.Deadline(OAuthGrant, "expires_at", grants.IDLE_LIFETIME))
clock.deadlines.add(clock.Deadline(OAuthAccessToken, "expires", _TOKEN_LIFETIME))


@copies.disowning.add
def withdraw_what_may_be_used_once() -> None:
    for approval_id in list(Approval.objects.filter(state__in=sources.OPEN).values_list("public_id", flat=True)):
        sources.close(approval_id, queue.State.WITHDRAWN, copies.REASON)
    for model in (SignInLink, OAuthPairing, OAuthRequest):
        model.objects.all().delete()


@supervisor.loops.add
async def leave_a_replaced_folder() -> None:
    """End the server once the owner's commands would no longer reach its database. It refuses calls already."""
    while not copies.is_displaced():
        await asyncio.sleep(0.25)
    signal.raise_signal(signal.SIGTERM)


@supervisor.loops.add
async def watch_configuration() -> None:
    seen = None
    while not copies.is_displaced():
        if (revision := config_cache.revision()) != seen:
            seen = revision
            supervisor.config_changed.notify()
        await asyncio.sleep(0.25)


@supervisor.loops.add
async def keep_the_reserve() -> None:
    while True:
        await asyncio.sleep(1)
        await pools.quick(reserve.keep)


@supervisor.after_each_change
async def save_tool_lists() -> None:
    await pools.slow(lambda: tool_lists.save(config_cache.revision(), restarts.tool_lists()))


@supervisor.after_each_change
async def note_rights() -> None:
    await pools.database(standing_rights.note)


@supervisor.loops.add
async def apply_retention() -> None:
    while True:
        await pools.storing(retention.apply)
        await asyncio.sleep(3600)


@retention.cleanups.add
def forget_expired_sign_ins(_cutoff: datetime) -> None:
    SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
