"""Turning Hermes's API on, and giving its profiles their keys. A usable key of the owner's is never replaced."""

import os
import secrets
import sys
from pathlib import Path

from hermesbridge import hermes
from hermesbridge.connect.plan import Plan
from hermesbridge.hermes import api, features
from hermesbridge.lib import network, program
from hermesbridge.models import bridge_settings

_VARIABLE = "API_SERVER_KEY"


def turn_api_on(plan: Plan) -> None:
    if bridge_settings().hermes_api_key:
        return
    file, key = hermes.home() / "config.yaml", hermes.api_setting("key")
    usable = api.is_usable_key(key)
    if usable and (hermes.dotenv().get(_VARIABLE) or plan.get(file, (_VARIABLE,)) == key):
        return
    if usable and key != os.environ.get(_VARIABLE):
        _enable_block(plan, file, key)
        return
    # A key that only this shell knows is written down, for a gateway that a service starts.
    _write_key(plan, hermes.home(), key if usable else secrets.token_hex(32))
    if key and not usable:
        plan.note("Hermes's API is turned on. Its earlier key was too weak for it.")
    else:
        plan.note("Hermes's API is turned on.")
    if not network.is_loopback(host := hermes.api_setting("host") or "127.0.0.1"):
        plan.note(f"API_SERVER_HOST is {host}, so other machines can reach that API. 127.0.0.1 is enough.")


def give_profile_key(plan: Plan, profile: str) -> None:
    """Give a profile a key of its own, so that one which can read its files cannot call the others."""
    folder = hermes.home_of(profile)
    if folder is None or folder == hermes.home() or hermes.profile_key(profile):
        return
    if not features.installed().has_key_per_profile:
        return
    own = api.block_setting("key", folder)
    _write_key(plan, folder, own if api.is_usable_key(own) else secrets.token_hex(32))
    # Else the key would ask for a second listener, and the gateway would refuse the profile's chat platforms.
    if all(plan.get(folder / "config.yaml", (*block, "enabled")) is None for block in api.API_BLOCKS):
        plan.set(folder / "config.yaml", ("platforms", "api_server", "enabled"), False)


def _enable_block(plan: Plan, file: Path, key: str) -> None:
    # A key in the API's own block does not turn it on. One that this Hermes does not read there is copied.
    if features.installed().reads_gateway_api_block:
        read = [(block, keys) for block in api.API_BLOCKS for keys in (("key",), ("extra", "key"))]
    else:
        read = [(block, ("extra", "key")) for block in api.API_BLOCKS if "platforms" in block]
    if blocks := [block for block, keys in read if plan.get(file, (*block, *keys))]:
        plan.set(file, (*blocks[0], "enabled"), True)
        return
    _write_key(plan, hermes.home(), key)
    for name in ("host", "port"):
        if value := hermes.api_setting(name):
            plan.set(hermes.home() / ".env", (f"API_SERVER_{name.upper()}",), value)


def _write_key(plan: Plan, profile_home: Path, key: str) -> None:
    plan.set(profile_home / ".env", (_VARIABLE,), key, secret=True)
    warn_if_readable(plan, profile_home / ".env")


def warn_if_readable(plan: Plan, file: Path) -> None:
    """Warn if other users may read a file that the plan puts a secret in."""
    if sys.platform != "win32" and file.exists() and file.stat().st_mode & 0o077:
        plan.note(f"Other users may be able to read the key. Run `chmod 600 {program.quote(file)}`.")
