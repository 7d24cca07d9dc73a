"""Who can reach Hermes through Molecule's listener, and where replies can go."""

from collections.abc import Iterator

from hermesbridge import reach
from hermesbridge.auth import standing_rights
from hermesbridge.fields import lines
from hermesbridge.lib import network, program
from molecule.models import MoleculeSettings
from molecule.models.settings import new_secret


def listener() -> reach.Powers | None:
    settings = reach.once(MoleculeSettings.load)
    if not settings.is_serving:
        return None
    host, callback = settings.molecule_host, settings.molecule_callback_url
    hosts = [*lines(settings.molecule_callback_hosts), *([] if network.is_loopback_url(callback) else [callback])]
    return reach.Powers.of(
        {
            f"lets Molecule's peers give tasks to Hermes's profile {settings.molecule_profile}": True,
            f"takes Molecule's messages from other machines, at {host}": not network.is_loopback(host),
            "takes Molecule's messages from any user of this machine, with no secret": not settings.molecule_secret,
            "lets nameless Molecule senders see each other's messages": settings.molecule_shared_conversation,
        }
        | {f"may send Molecule's replies and secret to {each}": each for each in hosts}
    )


def secret() -> Iterator[standing_rights.Right]:
    """A secret that was replaced, or the lack of one, must not come back with a backup."""
    settings = MoleculeSettings.load()
    if settings.molecule_enabled or settings.molecule_secret:
        yield standing_rights.Right(
            ("molecule", settings.molecule_secret),
            lambda: MoleculeSettings.objects.update(molecule_secret=new_secret()),
            f"Molecule has a new secret. `{program.NAME} config reveal molecule_secret` prints it.",
            is_way_in=True,
        )
