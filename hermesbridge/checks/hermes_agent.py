"""The Hermes installation."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from hermesbridge import config, doctor, hermes
from hermesbridge.connect import addons, record
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import features, installation
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig
from hermesbridge.lib.text import clip
from hermesbridge.models import BridgeSettings, bridge_settings
from hermesbridge.storage import data_folder

_EXTRAS = {"aiohttp": "serve its API", "mcp": "call the bridge's tools"}


def _is_connected() -> bool:
    return any(each.target == "hermes" for each in record.load().registrations)


def _unless_unused(finding: doctor.Finding, used: bool) -> doctor.Finding:
    """Someone who uses only the workbench needs no Hermes."""
    return finding if used else doctor.warn(finding.detail, finding.fix)


def _names_no_program(settings: BridgeSettings) -> bool:
    path = os.path.expanduser(settings.hermes_bin)
    return bool(os.path.dirname(path)) and not shutil.which(path)


@doctor.check("hermes", BridgeSettings, "hermes_bin")
def named_program(settings: BridgeSettings) -> Iterator[doctor.Finding]:
    if _names_no_program(settings):
        path = os.path.expanduser(settings.hermes_bin)
        yield doctor.fail(
            f"There is no program at {path}, so Hermes cannot be run.", "Correct hermes_bin, or empty it."
        )


@doctor.check("hermes")
def installed() -> Iterator[doctor.Finding]:
    if _names_no_program(bridge_settings()):
        return
    try:
        binary = hermes.binary()
    except BridgeError as error:
        used = bridge_settings().hermes_bin or config.show().get("agents_enabled")
        if not used and (version := _version_of_gateway()):
            yield doctor.ok(f"Hermes {version} answers, with no `hermes` command here, as when it runs in a container.")
        else:
            yield _unless_unused(doctor.from_error(error), bool(used))
        return
    hermes.config()
    found = installation.find()
    version = (found and found.version) or _version_of_gateway()
    if not hermes.home().is_dir():
        yield doctor.warn(f"{binary} has no home at {hermes.home()}.", "Run `hermes setup`, or set HERMES_HOME.")
    elif not version:
        yield doctor.warn(
            f"{binary} does not say which Hermes it is, so its version is unknown.",
            f"Try `hermes --version`, or name the right command with `{program.NAME} config set hermes_bin PATH`.",
        )
    elif not features.InstalledFeatures.of(version).supported:
        detail = f"{binary} is Hermes {version}, and the bridge needs {features.OLDEST} or later."
        yield doctor.fail(detail, "Run `hermes update`.")
    elif missing := [package for package in _EXTRAS if found and found.lacks(package)]:
        uses = " or ".join(_EXTRAS[package] for package in missing)
        lack = f"Hermes {version} lacks {' and '.join(missing)}, so it cannot {uses}."
        remedy = f"Run `hermes pm repair`. If it has no such command, install it anew with {hermes.INSTALL}."
        yield _unless_unused(doctor.fail(lack, remedy), _is_connected())
    else:
        yield doctor.ok(f"{binary} is Hermes {version}, with its home in {hermes.home()}.")


def _version_of_gateway() -> str:
    with suppress(BridgeError):
        if answer := doctor.probe(f"{hermes.gateway().url}/health"):
            return clip(str(dig(answer.body, "version") or ""), 60)
    return ""


@doctor.check("hermes_home")
def same_home() -> Iterator[doctor.Finding]:
    if (recorded := data_folder.recorded_environment().get("HERMES_HOME")) not in (None, str(hermes.home())):
        yield doctor.warn(
            f"These checks look at {hermes.home()}, but a server that a relay starts uses {recorded}.",
            f"Set HERMES_HOME to the right one, and run `{program.NAME} connect hermes` if that is not the second.",
        )
    elif other := hermes.active_profile_home():
        yield doctor.warn(
            f"Hermes's active profile is {other.name}, so `hermes` runs there, but the bridge uses {hermes.home()}.",
            f"Run `hermes profile use default`, or set HERMES_HOME to {other} and run `{program.NAME} connect hermes`.",
        )


@doctor.check("replaced_add_ons")
def add_ons() -> Iterator[doctor.Finding]:
    running = [
        f"{name} in profile {profile}"
        for profile, folder in hermes.profiles().items()
        for name in (*addons.plugins(folder), *(".".join(keys) for keys in addons.platforms(folder)))
    ]
    if running:
        yield doctor.warn(
            f"Hermes still loads {', '.join(running)}, which the bridge replaces.",
            f"`{program.NAME} connect hermes` disables them.",
        )
    else:
        yield doctor.ok("Hermes loads none of the add-ons that the bridge replaces.")
