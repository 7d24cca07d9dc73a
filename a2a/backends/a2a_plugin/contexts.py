"""Which of the agent's contexts a task goes to.

Hermes gives a reply to the oldest task that waits in its context. After a cancel or a timeout the old turn runs on
unseen, and nothing tells when it ends, so only a new context keeps its reply from completing the next task.
"""

from django.db import transaction
from django.db.models import Q

from a2a.ledger import transitions
from a2a.ledger.states import State
from a2a.models import Task

_MAY_STILL_REPLY = Q(state=State.OUTCOME_UNKNOWN) | Q(state=State.CANCELED, computation_stopped=False)


def of(task: Task) -> str:
    first = _first_task(task)
    return f"{task.conversation.session_id}-{first}" if first else task.conversation.session_id


@transaction.atomic
def choose(task: Task) -> str:
    """Choose the agent's context for a task that is about to be sent."""
    if task.conversation.tasks.filter(_MAY_STILL_REPLY, pk__gte=_first_task(task), pk__lt=task.pk).exists():
        task.conversation.context_restarts.create(first_task=task.pk)
        detail = "An earlier turn may still reply, so this one goes to a new Hermes context, without the history."
        transitions.note(task, "context_restarted", detail)
    return of(task)


def ids_of_others(task: Task) -> set[str] | None:
    """Give the agent's ids for the conversation's other turns. None if retention has deleted any of them."""
    others = list(task.conversation.tasks.exclude(pk=task.pk).values_list("hermes_id", flat=True))
    return None if len(others) + 1 < task.conversation.turn_count else set(others)


def is_only_unresolved(task: Task) -> bool:
    return not task.conversation.tasks.filter(state=State.OUTCOME_UNKNOWN).exclude(pk=task.pk).exists()


def note_id(task: Task, hermes_id: str) -> None:
    """Keep an id that recovery found, or a later search could take that turn for another task's."""
    Task.objects.filter(pk=task.pk, hermes_id="").update(hermes_id=hermes_id)
    task.hermes_id = hermes_id


def _first_task(task: Task) -> int:
    restarts = task.conversation.context_restarts.filter(first_task__lte=task.pk)
    return max(restarts.values_list("first_task", flat=True), default=0)
