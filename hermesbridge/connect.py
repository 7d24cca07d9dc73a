"""The core's own steps of `connect`."""

import os
import secrets
import sys
from pathlib import Path

from hermesbridge import config, hermes, network, program
from hermesbridge.connecting import replaced
from hermesbridge.connecting.plan import Plan, Step, steps
from hermesbridge.connecting.targets import TARGETS, is_relay
from hermesbridge.errors import BridgeError
from hermesbridge.importing import jobs
from hermesbridge.models import bridge_settings

_PLACEHOLDER_KEY = "your_api_key_here"


def _require_hermes(plan: Plan) -> None:
    try:
        hermes.binary()
    except BridgeError as error:
        if not hermes.home().is_dir():
            raise BridgeError(
                "hermes_not_found",
                f"Hermes was not found: there is no {hermes.home()} and no `hermes` command. Set HERMES_HOME if it "
                f"lives elsewhere, or run {hermes.INSTALL} and `hermes setup`.",
            ) from None
        plan.note(error.message)
    if other := hermes.diverted_to():
        plan.note(
            f"Hermes's active profile is {other.name}, so `hermes gateway` would start without the bridge. "
            f"Run `hermes profile use default`, or connect again with HERMES_HOME={other}."
        )


def _disable_replaced(plan: Plan) -> None:
    for profile, folder in hermes.profiles().items():
        file = folder / "config.yaml"
        for name in replaced.plugins(folder):
            plan.remove(file, ("plugins", "enabled"), name)
            plan.add(file, ("plugins", "disabled"), name)
            plan.note(f"The bridge replaces plugin {name}, so profile {profile} no longer loads it. Its files stay.")
        for keys in replaced.platforms(folder):
            plan.set(file, (*keys, "enabled"), False)
            if not config.show().get("molecule_enabled"):
                plan.note("With the older adapter off, Molecule's peers get no answer until molecule_enabled is on.")
            _suggest_import(plan, file, "the settings of the older Molecule adapter")
    _suggest_import(plan, hermes.home() / "chatbridge.yaml", "ChatBridge's settings and token")


def _suggest_import(plan: Plan, file: Path, what: str) -> None:
    """Not a second time, which would overwrite what the owner has set since."""
    if file.is_file() and str(file) not in jobs.imported():
        plan.note(f'`{program.NAME} import_config "{file}"` takes over {what}.')


def _set_aside_namesake(plan: Plan) -> None:
    file, (table, name) = plan.target.file(), plan.target.keys
    entry = plan.get(file, (table, name))
    if not isinstance(entry, dict) or is_relay(entry):
        return
    if table != "mcp_servers":
        plan.note(f"Another server was called {name}. It is in the backup, and `rollback` puts it back.")
        return
    aside = f"{name}-replaced"
    while plan.get(file, (table, aside)) is not None:
        aside += "-again"
    plan.set(file, (table, aside), entry | {"enabled": False}, secret=True)
    plan.note(f"Another server was called {name}. It is kept, turned off, as {aside}.")


def _name_replaced_servers(plan: Plan) -> None:
    for name in replaced.servers(plan.get(plan.target.file(), (plan.target.table,))):
        plan.note(f"Server {name} offers tools of the same names, and was left on. Remove it when you have moved.")


def _turn_api_on(plan: Plan) -> None:
    if bridge_settings().hermes_api_key:
        return
    file, env = hermes.home() / "config.yaml", hermes.home() / ".env"
    key = hermes.api_setting("key")
    usable = len(key) >= hermes.MIN_KEY_LENGTH and key.isascii() and key.isprintable() and key != _PLACEHOLDER_KEY
    if usable and (hermes.dotenv().get("API_SERVER_KEY") or plan.get(file, ("API_SERVER_KEY",)) == key):
        return
    if usable and key != os.environ.get("API_SERVER_KEY"):
        # A key in the platform's own block does not turn it on.
        for block in (("platforms", "api_server"), ("gateway", "platforms", "api_server")):
            if plan.get(file, (*block, "extra", "key")):
                plan.set(file, (*block, "enabled"), True)
        return
    # A key that only this shell knows is written down, for a gateway that a service starts.
    plan.set(env, ("API_SERVER_KEY",), key if usable else secrets.token_hex(32), secret=True)
    plan.note("Hermes's API is turned on." + (" Its earlier key was too weak for it." if key and not usable else ""))
    if not network.is_loopback(host := hermes.api_setting("host") or "127.0.0.1"):
        plan.note(f"API_SERVER_HOST is {host}, so other machines can reach that API. 127.0.0.1 is enough.")
    if sys.platform != "win32" and env.exists() and env.stat().st_mode & 0o077:
        plan.note(f'Other users may be able to read the key. Run `chmod 600 "{env}"`.')


steps.add(Step("hermes", _require_hermes))
steps.add(Step("hermes", _disable_replaced))
steps.add(Step("hermes", _turn_api_on))
for _name in TARGETS:
    steps.add(Step(_name, _set_aside_namesake))
    steps.add(Step(_name, _name_replaced_servers))
