"""Whether epics can be planned, and workers started."""

from collections.abc import Iterator
from dataclasses import replace

from a2a import backends
from a2a.kanban import boards, lead
from a2a.models import Project, delegation_settings
from a2a.task_tools import terms
from a2a.workers import launch
from hermesbridge import hermes
from hermesbridge.checks import doctor
from hermesbridge.errors import BridgeError
from identity import installation


@doctor.check("lead_profile")
def lead_profile() -> Iterator[doctor.Finding]:
    settings = delegation_settings()
    if not settings.allow_delegate:
        yield doctor.ok("Delegation is off.")
        return
    profile = settings.lead_profile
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


@doctor.check("workers")
def workers() -> Iterator[doctor.Finding]:
    if not delegation_settings().agents_enabled:
        yield doctor.ok("Workers are off.")
        return
    binary = launch.command()[0]
    if fault := installation.fault_in(hermes.home()):
        yield doctor.fail(f"The plugin {fault}, and workers need it.", terms.RECONNECT)
    else:
        yield doctor.ok(f"Workers run {binary}.")
