"""What `connect hermes` sets up for delegation: keys for profiles, the A2A plugin, and the lead's kanban tools."""

import logging

from a2a.kanban import lead
from a2a.models import DelegationGrant, delegation_settings
from hermesbridge import hermes, hooks
from hermesbridge.connect import addons, api_keys
from hermesbridge.connect.plan import ConnectStep, Plan
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.hermes import installation
from hermesbridge.lib import program
from hermesbridge.lib.nested import listed

logger = logging.getLogger(__name__)

A2A_PLUGIN = "a2a-platform"
# A list that is written out replaces Hermes's default for it, so the default goes in first.
_TOOLSET_LISTS = {("toolsets",): "hermes-cli", ("platform_toolsets", "api_server"): "hermes-api-server"}
OLD_ADDON = addons.OldAddOn(servers=("codex-hermes-a2a-bridge", "codex-a2a-gateway"))


def called_profiles() -> list[str]:
    """List the named Hermes profiles that the bridge will call."""
    grants = DelegationGrant.objects.filter(client__revoked=False, client__delegate=True)
    names = {delegation_settings().lead_profile, *(name for grant in grants for name in lines(grant.profiles))}
    names.update(name for source in hooks.hermes_profiles for name in source())
    return sorted(names - {"default", ""})


def _give_profiles_keys(plan: Plan) -> None:
    for profile in called_profiles():
        api_keys.give_profile_key(plan, profile)


def _enable_a2a_plugin(plan: Plan) -> None:
    if not plan.flags["a2a"]:
        return
    plugins = installation.plugins_in(hermes.home() / "plugins")
    try:
        plugins += installation.bundled_plugins()
    except BridgeError as error:
        logger.info("Hermes's bundled plugins were not looked at. %s", error.message)
    if A2A_PLUGIN not in {plugin.name for plugin in plugins}:
        plan.note("This Hermes has no A2A plugin (0.20 brought it), so --a2a did nothing. The bridge uses its API.")
        return
    file = hermes.home() / "config.yaml"
    for name in (A2A_PLUGIN, "platforms/a2a", "a2a"):
        plan.remove(file, ("plugins", "disabled"), name)
    plan.add(file, ("plugins", "enabled"), A2A_PLUGIN)
    plan.set(file, ("gateway", "platforms", "a2a", "enabled"), True)
    if plan.get(file, ("platforms", "a2a", "enabled")) is False:
        plan.set(file, ("platforms", "a2a", "enabled"), True)
    plan.note(f"`{program.NAME} config set hermes_backend a2a` sends tasks through the A2A plugin instead of the API.")


def _give_kanban_tools(plan: Plan) -> None:
    if not plan.flags["kanban"]:
        return
    profile = delegation_settings().lead_profile
    file = lead.require_home(profile) / "config.yaml"
    for keys, default in _TOOLSET_LISTS.items():
        if plan.get(file, keys) is None:
            plan.add(file, keys, default)
        plan.add(file, keys, lead.TOOLSET)
    if lead.TOOLSET in listed(hermes.config(file.parent), "agent", "disabled_toolsets"):
        plan.remove(file, ("agent", "disabled_toolsets"), lead.TOOLSET)
    if profile != "default":
        gateway_file = hermes.home() / "config.yaml"
        plan.set(gateway_file, hermes.multiplex_keys(), True)
    plan.note(f"Profile {profile} plans epics, with Hermes's kanban tools.")


STEPS = [
    ConnectStep("hermes", _give_profiles_keys),
    ConnectStep("hermes", _enable_a2a_plugin, {"--a2a": "also enable its A2A plugin, if it has one"}),
    ConnectStep("hermes", _give_kanban_tools, flags={"--kanban": "give the lead profile its kanban tools"}),
]
