"""The older adapter's block in a Hermes config.yaml."""

import os
import re
from dataclasses import replace

from hermesbridge import hermes
from hermesbridge.formats.nodes import Node
from hermesbridge.importer import Importer, Job
from hermesbridge.lib import program
from molecule.models import MoleculeSettings

# The secret comes first, since a host that is not loopback is refused without one.
_SETTINGS = {
    "shared_secret": "molecule_secret",
    "host": "molecule_host",
    "port": "molecule_port",
    "callback_url": "molecule_callback_url",
}


def _block(root: Node) -> Node:
    return root["platforms"]["molecule-a2a"] or root["gateway"]["platforms"]["molecule-a2a"]


def _apply(job: Job) -> None:
    block = _block(job.root)
    job.expect(block, "enabled", "extra")
    job.expect(block["extra"], *_SETTINGS)
    for key, setting in _SETTINGS.items():
        if block["extra"][key].text():
            job.set(setting, _expanded(job, block["extra"][key]))
    was_on, now = block["enabled"].flag(), MoleculeSettings.load()
    # It never switches Molecule off: `connect hermes` leaves `enabled: false` here because the bridge took over.
    if was_on and now.molecule_profile:
        job.set("molecule_enabled", block["enabled"])
        if MoleculeSettings.load().molecule_secret != now.molecule_secret:
            job.warn(
                f"The older adapter had no secret, so one is made. `{program.NAME} config reveal molecule_secret` "
                "prints it, for the runtime's MOLECULE_A2A_PLATFORM_SHARED_SECRET."
            )
    elif not now.molecule_enabled:
        change = f"{program.NAME} config set"
        choose = f"choose the Hermes profile that answers peers with `{change} molecule_profile NAME`, then "
        job.warn(
            f"Molecule is off. To turn it on, {'' if now.molecule_profile else choose}"
            f"run `{change} molecule_enabled true`."
        )
    if was_on:
        job.warn(f"The older adapter holds the same port while it is on. `{program.NAME} connect hermes` turns it off.")


def _expanded(job: Job, node: Node) -> Node:
    # As it stands, `${NAME}` would be a secret that anyone can guess.

    def value_of(reference: re.Match[str]) -> str:
        with job.at(node):
            value = hermes.dotenv(job.file.parent).get(reference[1]) or os.environ.get(reference[1])
        if not value:
            raise node.error("its variable has no value. Set it in the environment, or in the .env beside this file")
        return str(value)

    return replace(node, value=re.sub(r"\$\{([^{}]+)\}", value_of, node.text()))


def _watched(root: Node) -> Node:
    """Pick the settings whose change matters. `enabled` is not one, since `connect hermes` itself turns it off."""
    return _block(root)["extra"]


IMPORTER = Importer("Hermes's config.yaml with molecule-a2a", lambda root: bool(_block(root)), _apply, _watched)
