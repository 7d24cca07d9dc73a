"""Molecule's part of the dashboard."""

from hermesbridge.dashboard.panel import PanelContext, Width, panel
from molecule.models import Offer, molecule_settings


@panel(13, "molecule/nameless_senders.html", Width.FULL)
def nameless_senders() -> PanelContext:
    settings = molecule_settings()
    if settings.is_serving and settings.sharing_offer == Offer.SHOWN:
        return {}
    return None


def is_serving() -> bool:
    return molecule_settings().is_serving
