"""How the ledger treats a task that a Molecule message began."""

from django.utils import timezone

from a2a.ledger.kinds import KindRules, registry
from a2a.ledger.states import ACTIVE, State
from a2a.models import Kind, Task
from molecule.models import Message, molecule_settings
from molecule.outbox import RUNTIME_PATIENCE


def _objection(task: Task) -> str:
    if task.state in ACTIVE and not molecule_settings().molecule_enabled:
        return "The owner turned Molecule off."
    # Only the stock runtime sends nameless messages, and how long that one waits is known.
    overdue = task.state == State.QUEUED and timezone.now() - task.created_at >= RUNTIME_PATIENCE
    if overdue and Message.objects.filter(task=task, is_nameless=True).exists():
        return "It waited ten minutes, and the runtime no longer takes its reply."
    return ""


registry.add(KindRules(Kind.MOLECULE, _objection))
