"""The two agent cards: that of Hermes's A2A plugin, and the bridge's own."""

from collections.abc import Iterator

from a2a import backends, wire
from a2a.backends import health
from a2a.ledger.outcomes import NotTaken
from a2a.models import delegation_settings
from hermesbridge.checks import doctor, probe
from hermesbridge.lib import program
from hermesbridge.models import Client
from hermesbridge.storage import data_folder


@doctor.check("a2a_card")
def hermes_card() -> Iterator[doctor.Finding]:
    settings, backend = delegation_settings(), backends.preferred()
    if not settings.allow_delegate or backend.name != "a2a" or health.never_set_up():
        yield doctor.ok("Hermes's A2A plugin is not used.")
        return
    try:
        found = health.describe(backend, doctor.WAIT_SECONDS)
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


@doctor.check("a2a_server")
def own_card() -> Iterator[doctor.Finding]:
    server = data_folder.running_server()
    if not delegation_settings().a2a_server_enabled:
        yield doctor.ok("A2A is not served.")
    elif not delegation_settings().allow_delegate:
        fix = f"Run `{program.NAME} config set allow_delegate true`."
        yield doctor.warn("A2A is served, but delegation is off, so every call is refused.", fix)
    elif not Client.objects.filter(delegate=True, revoked=False).exists():
        fix = f"Run `{program.NAME} client add NAME --allow delegate`."
        yield doctor.warn("A2A is served, but no client may call it.", fix)
    elif server is None:
        yield doctor.warn("A2A is on, but the server is not running.", f"Run `{program.NAME} runserver`.")
    else:
        yield _fetch(server.url + wire.CARD_PATH)


def _fetch(url: str) -> doctor.Finding:
    answer = probe.ask(url)
    try:
        wire.AgentCard.model_validate(answer and answer.body)
    except ValueError:
        return doctor.fail(f"No agent card came from {url}.", f"Run `{program.NAME} stop`, and start the server again.")
    return doctor.ok(f"The agent card is at {url}.")
