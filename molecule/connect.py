"""Molecule's part of `connect hermes`: its profile gets a key, and the older adapter is replaced."""

from hermesbridge import hermes
from hermesbridge.connect import addons
from hermesbridge.connect.plan import ConnectStep, Plan
from hermesbridge.lib.nested import dig
from molecule.models import molecule_settings

OLD_PLATFORMS = (("platforms", "molecule-a2a"), ("gateway", "platforms", "molecule-a2a"))
REWRITTEN = "Molecule's start script rewrites this Hermes home at each boot, which undoes what `connect` wrote."
OWN_HOME = "Give the bridge a Hermes home of its own, with HERMES_HOME. The manual's Molecule page has the steps."

_SEEDED = b"# Seeded by molecule"


def is_the_runtimes_home() -> bool:
    """Tell whether Hermes's home is the runtime's.

    The stock runtime's start script signs the config.yaml that it writes.
    """
    file = hermes.root_home() / "config.yaml"
    return file.is_file() and _SEEDED in file.read_bytes()


def _explain_takeover(plan: Plan) -> None:
    if is_the_runtimes_home():
        plan.note(f"{REWRITTEN} {OWN_HOME}")
    for folder in hermes.profiles().values():
        if any(dig(hermes.config(folder), *keys, "enabled") for keys in OLD_PLATFORMS):
            if not molecule_settings().molecule_enabled:
                plan.note("With the older adapter off, Molecule's peers get no answer until molecule_enabled is on.")
            plan.suggest_import(folder / "config.yaml", "the settings of the older Molecule adapter")


OLD_ADDON = addons.OldAddOn(lambda names, _plugin: "molecule-a2a" in names, OLD_PLATFORMS)


def called_profiles() -> list[str]:
    return [molecule_settings().molecule_profile]


STEPS = [
    ConnectStep("hermes", _explain_takeover),
]
