"""Whether tasks can reach Hermes, and whether any is stuck."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from a2a import backends, profiles
from a2a.backends import health
from a2a.backends.base import Backend
from a2a.ledger import conversations, kinds, queries
from a2a.ledger.states import ACTIVE, State
from a2a.models import Conversation, Task, delegation_settings
from hermesbridge.checks import doctor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Client, bridge_settings
from hermesbridge.storage import data_folder

LONG_WAIT = timedelta(minutes=15)
LONG_RUN = timedelta(hours=12)

_SEE_TASKS = "Open Tasks in the admin, and cancel those that are no longer wanted."
_SETTLE = "See in Hermes what became of it, then cancel it under Tasks in the admin. Do not send it again unseen."


@doctor.check("gateway")
def gateway() -> Iterator[doctor.Finding]:
    if not delegation_settings().allow_delegate:
        yield doctor.ok("Delegation is off, so Hermes was not called.")
    elif unset := health.never_set_up():
        yield replace(doctor.from_error(unset), status="warn")
    elif (finding := _reach(backends.preferred())).status == "fail" and not _is_needed():
        yield doctor.warn(f"{finding.detail} No client may give Hermes tasks, so none needs it yet.", finding.fix)
    else:
        yield finding


@doctor.check("tasks")
def tasks() -> Iterator[doctor.Finding]:
    yield from _troubles(Q()) or [doctor.ok("No task is stuck.")]


@doctor.conversation_check("conversation")
def conversation(key: str) -> Iterator[doctor.Finding]:
    """Check each holder's open conversation of that name, or else the last one closed."""
    named = Conversation.objects.filter(key=encodable(key)).select_related("client")
    found = list(named.filter(status=Conversation.Status.OPEN)[:20]) or list(named[:1])
    if not found:
        yield doctor.fail(f"No conversation has the key {clip(key, 80)!r}.", "Conversations in the admin lists them.")
    for each in found:
        yield _describe(each)
        yield from _troubles(Q(conversation=each))


def _is_needed() -> bool:
    """Molecule sends tasks with no client, as a profile of its own."""
    return Client.objects.filter(delegate=True, revoked=False).exists() or any(
        name for source in profiles.sources for name in source()
    )


def _reach(backend: Backend) -> doctor.Finding:
    try:
        endpoint = health.describe(backend, doctor.WAIT_SECONDS)["endpoint"]
    except BridgeError as error:
        failed = doctor.from_error(error)
        without = f"To do without Hermes, run `{program.NAME} config set allow_delegate false`."
        return replace(failed, fix=f"{failed.fix} {without}")
    return doctor.ok(f"Hermes answers at {endpoint} and accepts the bridge ({backend.name} backend).")


def _describe(conversation: Conversation) -> doctor.Finding:
    last = conversation.tasks.defer("result").first()
    detail = (
        f"The conversation of {conversation.client or conversation.holder} is {conversation.status}, with profile "
        f"{conversation.profile} in Hermes's session {conversation.session_id}. Turns used: {conversation.turn_count}."
    )
    if last is None:
        return doctor.ok(detail)
    detail += f" Its last task, {last}, is {last.state}."
    is_open = conversation.status == Conversation.Status.OPEN
    budgeted = conversation.client_id and kinds.of(last.kind).has_turn_budget and is_open
    if budgeted and conversations.has_used(conversation, delegation_settings().max_turns):
        return doctor.warn(f"{detail} It has no turns left.", "Close it, or raise max_turns.")
    if last.state in (State.FAILED, State.REJECTED):
        return doctor.warn(f"{detail} {last.error_message}", "Fix that, then send it again.")
    return doctor.ok(detail)


def _troubles(scope: Q) -> list[doctor.Finding]:
    now, active = timezone.now(), Task.objects.filter(scope, state__in=ACTIVE)
    held_up: list[tuple[str, QuerySet[Task], str, str]]
    held_up = [("unknown", Task.objects.filter(scope, state=State.OUTCOME_UNKNOWN), "Outcome unknown", _SETTLE)]
    if data_folder.running_server() is None:
        held_up.append(("stranded", active, "Unfinished with no server", f"Run `{program.NAME} runserver`."))
    else:
        resume = f"Run `{program.NAME} config set paused false`." if bridge_settings().paused else _SEE_TASKS
        waiting = active.filter(state=State.QUEUED, created_at__lt=now - LONG_WAIT)
        running = queries.running().filter(scope)
        held_up += [
            ("queued", waiting, "Queued for over 15 minutes", resume),
            ("running", running.filter(created_at__lt=now - LONG_RUN), "Begun over 12 hours ago", _SEE_TASKS),
            ("approval", queries.awaiting_approval().filter(scope), "Waiting for approval", "Answer in the admin."),
        ]
    return [
        doctor.warn(f"{what}: {stuck.count()}, such as {example}.", fix, name=name)
        for name, stuck, what, fix in held_up
        if (example := stuck.values_list("public_id", flat=True).first())
    ]
