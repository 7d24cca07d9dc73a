"""Checks of delegation: the gateway, stuck tasks, profiles, confinement, kanban, workers, and the two agent cards."""

import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.db.models import Q, QuerySet
from django.utils import timezone

from a2a import backends, connect, grants
from a2a.backend_interface import Backend
from a2a.gateway.client import GatewayApi, missing_key
from a2a.kanban import boards, lead
from a2a.ledger import conversations, kinds, queries
from a2a.ledger.states import ACTIVE, NotTaken, State
from a2a.models import Conversation, DelegationGrant, DelegationSettings, Project, Task, delegation_settings
from a2a.protocol import wire
from a2a.task_tools import terms
from a2a.workers import process
from hermesbridge import doctor, hermes, hooks
from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.hermes import features
from hermesbridge.hermes_plugin.terms import RUNS_ROUTE
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Client, Group, bridge_settings
from hermesbridge.storage import data_folder
from identity import installation

LONG_WAIT = timedelta(minutes=15)
LONG_RUN = timedelta(hours=12)
_SEE_TASKS = "Open Tasks in the admin, and cancel those that are no longer wanted."
_SETTLE = "See in Hermes what became of it, then cancel it under Tasks in the admin. Do not send it again unseen."


@doctor.check("gateway")
def gateway() -> Iterator[doctor.Finding]:
    if not delegation_settings().allow_delegate:
        yield doctor.ok("Delegation is off, so Hermes was not called.")
        return
    if unset := backends.never_set_up():
        yield replace(doctor.from_error(unset), status="warn")
        return
    finding = _try_backend(backends.preferred())
    if finding.status == "fail" and not _is_needed():
        yield doctor.warn(f"{finding.detail} No client may give Hermes tasks, so none needs it yet.", finding.fix)
    else:
        yield finding


def _try_backend(backend: Backend) -> doctor.Finding:
    try:
        endpoint = backends.probe(backend, doctor.WAIT_SECONDS)["endpoint"]
    except BridgeError as error:
        failed = doctor.from_error(error)
        without = f"To do without Hermes, run `{program.NAME} config set allow_delegate false`."
        return replace(failed, fix=f"{failed.fix} {without}")
    return doctor.ok(f"Hermes answers at {endpoint} and accepts the bridge ({backend.name} backend).")


def _is_needed() -> bool:
    """Say whether anything may send Hermes a task. Molecule does so with no client, as a profile of its own."""
    if grants.any_client_delegates():
        return True
    return any(name for source in hooks.hermes_profiles for name in source())


@doctor.check("tasks")
def tasks() -> Iterator[doctor.Finding]:
    yield from _troubles(Q()) or [doctor.ok("No task is stuck.")]


@doctor.check("conversation")
def conversation(key: str) -> Iterator[doctor.Finding]:
    """Check each holder's open conversation of that name, or else the last one closed."""
    named = Conversation.objects.filter(key=encodable(key)).select_related("client")
    found = list(named.filter(status=Conversation.Status.OPEN)[:20]) or list(named[:1])
    if not found:
        yield doctor.fail(f"No conversation has the key {clip(key, 80)!r}.", "Conversations in the admin lists them.")
    for each in found:
        yield _describe_conversation(each)
        yield from _troubles(Q(conversation=each))


def _describe_conversation(conversation: Conversation) -> doctor.Finding:
    last = conversation.tasks.defer("result").first()
    detail = (
        f"The conversation of {conversation.client or conversation.holder} is {conversation.status}, with profile "
        f"{conversation.profile} in Hermes's session {conversation.session_id}. Turns used: {conversation.turn_count}."
    )
    if last is None:
        return doctor.ok(detail)
    detail += f" Its last task, {last}, is {last.state}."
    is_open = conversation.status == Conversation.Status.OPEN
    has_budget = conversation.client_id and kinds.of(last.kind).has_turn_budget
    is_limited = is_open and has_budget
    if is_limited and conversations.has_used(conversation, delegation_settings().max_turns):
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


@doctor.check("profile")
def named_profiles() -> Iterator[doctor.Finding]:
    called = connect.called_profiles() if backends.preferred().name == "runs" else []
    if not called:
        yield doctor.ok("The bridge calls no named profile through the gateway's API.")
    for profile in called:
        yield from doctor.run(profile, partial(_try_profile, profile))


def _try_profile(profile: str) -> Iterator[doctor.Finding]:
    if hermes.home_of(profile) is None:
        return  # The check of the setting that names it says so.
    try:
        backends.call_within(GatewayApi(profile).require_profile, doctor.WAIT_SECONDS)
    except NotTaken as error:
        if error.code != "a2a_unreachable":
            raise
        if features.installed().has_key_per_profile and not hermes.profile_key(profile):
            raise missing_key(profile) from None
        yield doctor.warn(f"Profile {profile} was not tried, since the gateway is down.", "Run `hermes gateway run`.")
    else:
        yield doctor.ok(f"The gateway serves profile {profile}, and accepts its key.")


@doctor.check("profile", DelegationGrant, "profiles")
def granted_profiles(grant: DelegationGrant) -> Iterator[doctor.Finding]:
    if grant.client_id and grant.client.revoked:
        return
    for profile in lines(grant.profiles):
        if hermes.home_of(profile) is None:
            yield doctor.warn(
                f"Hermes has no profile {profile}.", f"Run `hermes profile create {profile}`.", name=profile
            )


@doctor.check("groups", Client, "delegate")
def delegate_group(client: Client) -> Iterator[doctor.Finding]:
    if client.revoked or not client.delegate:
        return
    if not DelegationSettings.load().allow_delegate:
        yield doctor.note("The delegate group does nothing while allow_delegate is off.", name="delegate")


@doctor.check("confinement")
def plugin_attaches() -> Iterator[doctor.Finding]:
    confined = [client for client in _confined_clients() if Group.DELEGATE in client.groups]
    can_be_sent = delegation_settings().allow_delegate and backends.preferred().confines
    if not confined or not can_be_sent:
        yield doctor.ok("No client sends confined tasks through the gateway.")
        return
    try:
        answer = backends.call_within(partial(GatewayApi().get, RUNS_ROUTE), doctor.WAIT_SECONDS)
    except BridgeError:
        answer = None
    fault = answer.plugin_fault() if answer else None
    if fault:
        yield doctor.fail(f"No confined task can run. {fault.cause}", fault.remedy)
    elif answer and answer.status == 200:
        yield doctor.ok("The gateway has the plugin, which keeps each task within its client's grant.")
    else:
        yield doctor.ok("The plugin was not tried, since the gateway did not answer.")


@doctor.check("unconfined")
def who_needs_more() -> Iterator[doctor.Finding]:
    findings = []
    for client in _confined_clients():
        if why := _why_it_needs_more(client):
            fix = f"If you trust it with your shell, run `{program.NAME} client set {client.name} --unconfined`."
            findings.append(doctor.warn(f"Client {client.name} is confined, {why}", fix, name=client.name))
    names = sorted(client.name for client in clients.active().values() if grants.is_unconfined(client))
    yield from findings or [
        doctor.ok(f"Clients whose tasks have all of Hermes's rights: {', '.join(names) or 'none'}.")
    ]


def _confined_clients() -> list[Caller]:
    starting = (client for client in clients.active().values() if client.groups & {Group.DELEGATE, Group.WORKERS})
    return [client for client in starting if not grants.is_unconfined(client)]


def _why_it_needs_more(client: Caller) -> str:
    delegates = Group.DELEGATE in client.groups
    still_open = Conversation.objects.filter(client_id=client.id, status=Conversation.Status.OPEN)
    model = dig(hermes.config(), "model")
    if delegates and not backends.preferred().confines:
        return "so the a2a backend refuses its tasks."
    if delegates and still_open.filter(backend="a2a").exists():
        return "so its open conversations on the a2a backend cannot go on. New ones work."
    if dig(model, "openai_runtime") == "codex_app_server" or str(dig(model, "provider")).endswith("-acp"):
        return "and Hermes's model provider runs its own tools, so its tasks fail."
    if delegates and grants.of(client).may_approve:
        return "so --may-approve does nothing: only you can answer for its tasks."
    if Group.WORKERS in client.groups and not grants.has_roots(client):
        return "and has neither the workbench nor a root of its own, so it can start no worker. --root names one."
    elsewhere = hermes.terminal_elsewhere() if delegates else None
    if elsewhere:
        return f"so its tasks work on this machine, and not in Hermes's {elsewhere} terminal."
    return ""


@doctor.check("read_only", DelegationGrant, "unconfined")
def unconfined_and_read_only(grant: DelegationGrant) -> Iterator[doctor.Finding]:
    if not grant.unconfined or not grant.client_id:
        return
    if grant.client.read_only:
        yield doctor.note(
            "A read-only client's tasks stay confined, so unconfined does nothing.", name=grant.client.name
        )


@doctor.check("lead_profile", DelegationSettings, "lead_profile")
def lead_profile(settings: DelegationSettings) -> Iterator[doctor.Finding]:
    profile = settings.lead_profile
    if not settings.allow_delegate:
        if profile != "default" and hermes.home_of(profile) is None:
            yield doctor.note(f"Hermes has no profile {profile}. `hermes profile create {profile}` makes it.")
        else:
            yield doctor.ok("Delegation is off.")
        return
    lead.require_home(profile)
    if hermes.serves(profile):
        yield doctor.ok(f"Profile {profile} plans epics.")
    else:
        yield doctor.fail(f"The gateway cannot serve profile {profile}: multiplexing is off.", f"Run {lead.REMEDY}.")


@doctor.check("kanban_tools")
def kanban_tools() -> Iterator[doctor.Finding]:
    settings = delegation_settings()
    if not settings.allow_delegate:
        yield doctor.ok("Delegation is off.")
        return
    try:
        lead.require_tools(settings.lead_profile, backends.preferred().name)
    except BridgeError as error:
        wanted = settings.lead_profile != "default" or Project.objects.exists()
        yield replace(doctor.from_error(error), status="fail" if wanted else "warn")
    else:
        yield doctor.ok(f"Profile {settings.lead_profile} has the kanban tools.")


@doctor.check("kanban_boards")
def kanban_boards() -> Iterator[doctor.Finding]:
    if not delegation_settings().allow_delegate:
        yield doctor.ok("Delegation is off.")
        return
    existing = boards.existing()
    for board in existing.values():
        try:
            yield doctor.ok(f"Cards on it: {sum(board.counts().values())}.", name=board.slug)
        except BridgeError as error:
            yield doctor.from_error(error, name=board.slug)
    for slug in sorted(set(Project.objects.values_list("board", flat=True)) - set(existing)):
        fix = f"Run `hermes kanban boards create {slug}`, or correct it under Projects in the admin."
        yield doctor.warn("A project is mapped to this board, which Hermes does not have.", fix, name=slug)


@doctor.check("projects", Project, "folder")
def project_folder(project: Project) -> Iterator[doctor.Finding]:
    if os.path.isabs(project.folder) and not os.path.isdir(project.folder):
        fix = "Correct it under Projects in the admin."
        yield doctor.warn(f"{project.folder} is not a folder, so no epic can match it.", fix, name=project.board)


@doctor.check("workers")
def workers() -> Iterator[doctor.Finding]:
    if not delegation_settings().agents_enabled:
        yield doctor.ok("Workers are off.")
        return
    binary = process.command()[0]
    if fault := installation.fault_in(hermes.home()):
        yield doctor.fail(f"The plugin {fault}, and workers need it.", terms.RECONNECT)
    else:
        yield doctor.ok(f"Workers run {binary}.")


workers_switch = doctor.behind_the_kill_switch(DelegationSettings, "agents_enabled")


@doctor.check("workers", DelegationSettings, "worker_model", "worker_provider")
def worker_model(settings: DelegationSettings) -> Iterator[doctor.Finding]:
    if settings.worker_provider and not settings.worker_model:
        detail = "No worker can start until worker_model is set too: Hermes takes a provider only with a model."
        yield doctor.warn(detail, f"Run `{program.NAME} config set worker_model NAME`.", name="model")


@doctor.check("groups", Client, "workers")
def workers_group(client: Client) -> Iterator[doctor.Finding]:
    if client.revoked or not client.workers:
        return
    if not DelegationSettings.load().agents_enabled:
        yield doctor.note("The workers group does nothing while agents_enabled is off.", name="workers")


@doctor.check("a2a_card")
def hermes_card() -> Iterator[doctor.Finding]:
    settings, backend = delegation_settings(), backends.preferred()
    is_chosen = settings.allow_delegate and backend.name == "a2a"
    if not is_chosen or backends.never_set_up():
        yield doctor.ok("Hermes's A2A plugin is not used.")
        return
    try:
        found = backends.probe(backend, doctor.WAIT_SECONDS)
    except NotTaken:
        if settings.hermes_backend == "a2a":
            raise
        yield doctor.ok("Hermes's A2A plugin does not answer, and is not needed once the gateway API is on.")
    else:
        yield doctor.ok(f"The card of {found['agent_card']['name']} offers A2A {wire.VERSION} at {found['endpoint']}.")
        yield doctor.warn(
            "Through the A2A plugin, Hermes's approvals and questions are never shown: the task waits, then times out.",
            f"To use its API instead, run `{program.NAME} connect hermes`, and set hermes_backend to auto.",
            name="approvals",
        )


@doctor.check("a2a_server", DelegationSettings, "a2a_server_enabled")
def served_without_delegation(settings: DelegationSettings) -> Iterator[doctor.Finding]:
    if settings.a2a_server_enabled and not settings.allow_delegate:
        fix = f"Run `{program.NAME} config set allow_delegate true`."
        yield doctor.warn("a2a_server_enabled does nothing while allow_delegate is off.", fix)


@doctor.check("a2a_server")
def own_card() -> Iterator[doctor.Finding]:
    server = data_folder.running_server()
    if not delegation_settings().a2a_server_enabled:
        yield doctor.ok("A2A is not served.")
    elif not delegation_settings().allow_delegate:
        return  # `served_without_delegation` says so.
    elif not grants.any_client_delegates():
        fix = f"Run `{program.NAME} client add NAME --allow delegate`."
        yield doctor.warn("A2A is served, but no client may call it.", fix)
    elif server is None:
        yield doctor.warn("A2A is on, but the server is not running.", f"Run `{program.NAME} runserver`.")
    else:
        yield _fetch_card(server.url + wire.CARD_PATH)


def _fetch_card(url: str) -> doctor.Finding:
    answer = doctor.probe(url)
    try:
        wire.AgentCard.model_validate(answer and answer.body)
    except ValueError:
        return doctor.fail(f"No agent card came from {url}.", f"Run `{program.NAME} stop`, and start the server again.")
    return doctor.ok(f"The agent card is at {url}.")
