"""The core's own steps of `connect`."""

from hermesbridge import hermes
from hermesbridge.connect import addons, api_keys
from hermesbridge.connect.entries import is_bridge
from hermesbridge.connect.plan import ConnectStep, Plan
from hermesbridge.connect.targets import TARGETS
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program


def _require_hermes(plan: Plan) -> None:
    try:
        hermes.binary()
    except BridgeError as error:
        if not hermes.home().is_dir():
            raise BridgeError(
                "hermes_not_found",
                f"Hermes was not found: there is no {hermes.home()} and no `hermes` command.",
                f"Set HERMES_HOME if it lives elsewhere, or run {hermes.INSTALL} and `hermes setup`.",
            ) from None
        if not plan.flags.get("http"):
            plan.note(f"{error.message} If Hermes runs in a container, connect with --http.")
    if other := hermes.active_profile_home():
        plan.note(
            f"Hermes's active profile is {other.name}, so `hermes gateway` would start without the bridge. "
            f"Run `hermes profile use default`, or connect again with HERMES_HOME={program.quote(other)}."
        )


def _explain_http(plan: Plan) -> None:
    if plan.flags.get("http") and plan.flags["stdio"]:
        raise BridgeError("invalid_flag", "--http and --stdio are opposites.", "Give one of them.")
    if plan.flags.get("http"):
        plan.note(
            "Hermes cannot start the bridge from a URL, so keep it running. A container needs the host's network, "
            "and HERMES_UID set to your user id. Workers, and the plugin's commands, need a Hermes on this machine."
        )


def _disable_old_addons(plan: Plan) -> None:
    for profile, folder in hermes.profiles().items():
        file = folder / "config.yaml"
        for name in addons.plugins(folder):
            plan.remove(file, ("plugins", "enabled"), name)
            plan.add(file, ("plugins", "disabled"), name)
            plan.note(f"The bridge replaces plugin {name}, so profile {profile} no longer loads it. Its files stay.")
        for keys in addons.platforms(folder):
            plan.set(file, (*keys, "enabled"), False)


def _set_aside_namesake(plan: Plan) -> None:
    file, (table, name) = plan.target.file(), plan.target.keys
    entry = plan.get(file, (table, name))
    if not isinstance(entry, dict) or is_bridge(entry):
        return
    if table != "mcp_servers":
        plan.note(f"Another server was called {name}. It is in the backup, and a rollback puts it back.")
        return
    aside = f"{name}-replaced"
    while plan.get(file, (table, aside)) is not None:
        aside += "-again"
    plan.set(file, (table, aside), entry | {"enabled": False}, secret=True)
    plan.note(f"Another server was called {name}. It is kept, turned off, as {aside}.")


def _name_replaced_servers(plan: Plan) -> None:
    for name in addons.servers(plan.get(plan.target.file(), (plan.target.table,))):
        plan.note(f"Server {name} offers tools of the same names, and was left on. Remove it when you have moved.")


_TRANSPORTS = {
    "--http": "register the bridge by URL, for a Hermes in a container",
    "--stdio": "register the relay again, after --http",
}


STEPS = [
    ConnectStep("hermes", _require_hermes),
    ConnectStep("hermes", _explain_http, _TRANSPORTS),
    ConnectStep("hermes", _disable_old_addons),
    ConnectStep("hermes", api_keys.turn_api_on),
    *(ConnectStep(name, _set_aside_namesake) for name in TARGETS),
    *(ConnectStep(name, _name_replaced_servers) for name in TARGETS),
]
