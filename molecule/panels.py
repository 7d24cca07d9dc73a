"""Molecule's part of the dashboard."""

from hermesbridge.dashboard import registry
from molecule.models import molecule_settings


@registry.kill_switch_gaps.add
def peers() -> list[str]:
    return ["Molecule's peers"] if molecule_settings().is_serving else []
