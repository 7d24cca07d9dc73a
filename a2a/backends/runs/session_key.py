"""The `X-Hermes-Session-Key` of a run, which scopes Hermes's long-term memory and tells the plugin whose it is."""

from a2a.models import Task
from identity import lookup
from identity.hermes_plugin import resolver


def session_key(task: Task) -> str:
    return resolver.session_key(task.conversation.session_id, lookup.peer_of(task.sender_platform, task.sender_id))
