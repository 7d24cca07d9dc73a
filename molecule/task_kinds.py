"""How the ledger treats a task that a Molecule message began."""

from a2a.ledger.kinds import KindRules, registry
from a2a.ledger.states import ACTIVE
from a2a.models import Kind, Task
from molecule.models import molecule_settings


def _objection(task: Task) -> str:
    return "The owner turned Molecule off." if task.state in ACTIVE and not molecule_settings().molecule_enabled else ""


registry.add(KindRules(Kind.MOLECULE, _objection))
