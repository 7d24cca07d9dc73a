"""Whether tasks can be confined, and which clients' tasks cannot work that way."""

from collections.abc import Iterator
from functools import partial

from a2a import backends, grants
from a2a.backends import health
from a2a.backends.runs.gateway import GatewayApi
from a2a.models import Conversation, delegation_settings
from hermesbridge import hermes
from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.checks import doctor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig
from hermesbridge.models import Group
from identity.hermes_plugin.terms import RUNS_ROUTE


@doctor.check("confinement")
def plugin_attaches() -> Iterator[doctor.Finding]:
    confined = [client for client in _confined_clients() if Group.DELEGATE in client.groups]
    if not (confined and delegation_settings().allow_delegate and backends.preferred().confines):
        yield doctor.ok("No client sends confined tasks through the gateway.")
        return
    try:
        answer = health.in_time(partial(GatewayApi().get, RUNS_ROUTE), doctor.WAIT_SECONDS)
    except BridgeError:
        answer = None
    if answer and (fault := answer.plugin_fault()):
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
    if delegates and (elsewhere := hermes.terminal_elsewhere()):
        return f"so its tasks work on this machine, and not in Hermes's {elsewhere} terminal."
    return ""
