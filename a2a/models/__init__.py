from a2a.models.kanban import Epic, KanbanBoard, Project, RepeatKey
from a2a.models.ledger import Conversation, Kind, Task, TaskEvent, TaskRights
from a2a.models.protocol import ChainLink, ContextRestart
from a2a.models.settings import DelegationGrant, DelegationSettings, delegation_settings
from a2a.models.workers import Worker

__all__ = [
    "ChainLink",
    "ContextRestart",
    "Conversation",
    "DelegationGrant",
    "DelegationSettings",
    "Epic",
    "KanbanBoard",
    "Kind",
    "Project",
    "RepeatKey",
    "Task",
    "TaskEvent",
    "TaskRights",
    "Worker",
    "delegation_settings",
]
