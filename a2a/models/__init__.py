from a2a.models.ledger import Conversation, Kind, Task, TaskEvent
from a2a.models.settings import DelegationGrant, DelegationSettings, delegation_settings

__all__ = [
    "Conversation",
    "DelegationGrant",
    "DelegationSettings",
    "Kind",
    "Task",
    "TaskEvent",
    "delegation_settings",
]
