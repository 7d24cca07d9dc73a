"""Why a setting of Molecule has no effect yet."""

from a2a.cautions import missing_profiles
from hermesbridge import cautions
from molecule.models import MoleculeSettings


@cautions.about(MoleculeSettings, "molecule_profile", "molecule_enabled")
def _profile(settings: MoleculeSettings) -> str:
    return missing_profiles(settings.molecule_profile)
