"""The Hermes installation."""

import re
from collections.abc import Iterator

from hermesbridge import config, doctor, hermes, home, program
from hermesbridge.connecting import record, replaced
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import installation
from hermesbridge.models import bridge_settings

OLDEST = (0, 19)
_EXTRAS = {"aiohttp": "serve its API", "mcp": "call the bridge's tools"}


def _is_connected() -> bool:
    return any(each.target == "hermes" for each in record.load().registrations)


def _unless_unused(finding: doctor.Finding, used: bool) -> doctor.Finding:
    """Someone who uses only the workbench needs no Hermes."""
    return finding if used else doctor.warn(finding.detail, finding.fix)


@doctor.check("hermes")
def installed() -> Iterator[doctor.Finding]:
    try:
        binary = hermes.binary()
    except BridgeError as error:
        used = bridge_settings().hermes_bin or config.show().get("agents_enabled")
        yield _unless_unused(doctor.from_error(error), bool(used))
        return
    hermes.config()
    found = installation.find()
    version = found and found.version_of("hermes-agent")
    if not hermes.home().is_dir():
        yield doctor.warn(f"{binary} has no home at {hermes.home()}.", "Run `hermes setup`, or set HERMES_HOME.")
    elif not found or not version:
        yield doctor.warn(
            f"{binary} leads to no Hermes package, so its version is unknown.",
            f"Name the `hermes` in Hermes's own environment with `{program.NAME} config set hermes_bin PATH`.",
        )
    elif tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        yield doctor.fail(f"{binary} is Hermes {version}, and the bridge needs 0.19 or later.", "Run `hermes update`.")
    elif missing := [package for package in _EXTRAS if not found.version_of(package)]:
        uses = " or ".join(_EXTRAS[package] for package in missing)
        lack = f"Hermes {version} lacks {' and '.join(missing)}, so it cannot {uses}."
        remedy = f"In Hermes's own environment, run {hermes.INSTALL}."
        yield _unless_unused(doctor.fail(lack, remedy), _is_connected())
    else:
        yield doctor.ok(f"{binary} is Hermes {version}, with its home in {hermes.home()}.")


@doctor.check("hermes_home")
def same_home() -> Iterator[doctor.Finding]:
    if (recorded := home.recorded_environment().get("HERMES_HOME")) not in (None, str(hermes.home())):
        yield doctor.warn(
            f"These checks look at {hermes.home()}, but a server that a relay starts uses {recorded}.",
            f"Set HERMES_HOME to the right one, and run `{program.NAME} connect hermes` if that is not the second.",
        )
    elif other := hermes.diverted_to():
        yield doctor.warn(
            f"Hermes's active profile is {other.name}, so `hermes` runs there, but the bridge uses {hermes.home()}.",
            f"Run `hermes profile use default`, or set HERMES_HOME to {other} and run `{program.NAME} connect hermes`.",
        )


@doctor.check("replaced_add_ons")
def add_ons() -> Iterator[doctor.Finding]:
    running = [
        f"{name} in profile {profile}"
        for profile, folder in hermes.profiles().items()
        for name in (*replaced.plugins(folder), *(".".join(keys) for keys in replaced.platforms(folder)))
    ]
    if running:
        yield doctor.warn(
            f"Hermes still loads {', '.join(running)}, which the bridge replaces.",
            f"`{program.NAME} connect hermes` disables them.",
        )
    else:
        yield doctor.ok("Hermes loads none of the add-ons that the bridge replaces.")
