"""Molecule's profile is among those that `connect hermes` gives a key, also before Molecule is turned on."""

from a2a import profiles
from molecule.models import molecule_settings

profiles.sources.add(lambda: [molecule_settings().molecule_profile])
