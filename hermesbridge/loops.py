"""The core's background work."""

import asyncio
from datetime import datetime

from django.contrib.sessions.models import Session
from django.utils import timezone

from hermesbridge import retention
from hermesbridge.approvals import queue, sources
from hermesbridge.background import pools, supervisor
from hermesbridge.gate import access, audit, restarts
from hermesbridge.models import SignInLink
from hermesbridge.storage import config_cache, tool_lists

supervisor.startup_steps.add(sources.settle_after_restart)
supervisor.loops.add(audit.write_batches)
supervisor.after_each_change(access.end_withdrawn_calls)
retention.cleanups.add(audit.forget)
retention.cleanups.add(queue.forget)


@supervisor.loops.add
async def watch_configuration() -> None:
    seen = None
    while True:
        if (revision := config_cache.revision()) != seen:
            seen = revision
            supervisor.config_changed.notify()
        await asyncio.sleep(0.25)


@supervisor.after_each_change
async def save_tool_lists() -> None:
    await pools.slow(lambda: tool_lists.save(config_cache.revision(), restarts.tool_lists()))


@supervisor.loops.add
async def apply_retention() -> None:
    while True:
        await pools.slow(retention.apply)
        await asyncio.sleep(3600)


@retention.cleanups.add
def forget_expired_sign_ins(_cutoff: datetime) -> None:
    SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
