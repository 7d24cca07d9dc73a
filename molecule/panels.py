"""Molecule's part of the dashboard."""

from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import Context, Width, panel
from molecule.models import Offer, molecule_settings


@panel(13, "molecule/nameless_senders.html", Width.FULL)
def nameless_senders() -> Context:
    settings = molecule_settings()
    return {} if settings.is_serving and settings.sharing_offer == Offer.SHOWN else None


@registry.kill_switch_gaps.add
def peers() -> list[str]:
    return ["Molecule's peers"] if molecule_settings().is_serving else []
