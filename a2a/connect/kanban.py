"""`connect hermes --kanban`."""

from a2a.kanban import lead
from a2a.models import delegation_settings
from hermesbridge import hermes
from hermesbridge.connect.plan import Plan, Step, steps
from hermesbridge.lib.nested import listed

# A list that is written out replaces Hermes's default for it, so the default goes in first.
_LISTS = {("toolsets",): "hermes-cli", ("platform_toolsets", "api_server"): "hermes-api-server"}


def _prepare(plan: Plan) -> None:
    if not plan.flags["kanban"]:
        return
    profile = delegation_settings().lead_profile
    file = lead.require_home(profile) / "config.yaml"
    for keys, default in _LISTS.items():
        if plan.get(file, keys) is None:
            plan.add(file, keys, default)
        plan.add(file, keys, lead.TOOLSET)
    if lead.TOOLSET in listed(hermes.config(file.parent), "agent", "disabled_toolsets"):
        plan.remove(file, ("agent", "disabled_toolsets"), lead.TOOLSET)
    if profile != "default":
        gateway_file = hermes.home() / "config.yaml"
        plan.set(gateway_file, hermes.multiplex_keys(), True)
    plan.note(f"Profile {profile} plans epics, with Hermes's kanban tools.")


steps.add(Step("hermes", _prepare, flags={"--kanban": "give the lead profile its kanban tools"}))
