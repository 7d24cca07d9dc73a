"""A task's prompt and steps as Hermes has them, for the owner. The bridge stores none of this."""

from a2a.hermes_output import state_db
from a2a.hermes_output.state_db import Transcript
from a2a.models import Task
from hermesbridge import hermes


def of(task: Task) -> Transcript | None:
    """Read the task's turn from Hermes's session store, with its gateway up or down. It blocks.

    None means that the task was never sent, or that its turn cannot be told from the others.
    """
    if not task.backend or (not task.hermes_id and task.transcript_mark is None):
        return None
    if task.backend == "runs":
        home = hermes.home_of(task.conversation.profile)
        session, mark = task.conversation.session_id, task.transcript_mark or 0
        return state_db.turn_after(home, session, mark, task.prompt_hash) if home else None
    return state_db.turn_since(task.prompt_hash, task.created_at)
