from molecule.models.records import Chat, Delivery, Message
from molecule.models.settings import MoleculeSettings, Offer, molecule_settings

__all__ = ["Chat", "Delivery", "Message", "MoleculeSettings", "Offer", "molecule_settings"]
