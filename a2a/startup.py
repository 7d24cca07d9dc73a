"""The ledger's background work."""

from a2a.dispatch import changes, dispatcher, epic_approval, recovery
from a2a.dispatch.cancellation import end_forbidden_tasks
from a2a.ledger import attachments, transitions
from a2a.ledger.approvals import clear_after_restart, show_on_tasks
from a2a.ledger.retention import forget_finished, purge_erased_prompts
from a2a.ledger.states import State
from a2a.models import Task
from a2a.task_tools import turns
from a2a.workers import records
from hermesbridge import retention
from hermesbridge.background import supervisor
from hermesbridge.models import Approval
from hermesbridge.storage import clock, copies
from tools.commands import approvals

supervisor.startup_steps.add(dispatcher.note_inherited_tasks)
supervisor.startup_steps.add(attachments.erase_leftovers)
supervisor.startup_steps.add(changes.drop_unnamed)
supervisor.startup_steps.add(turns.note_inherited)
supervisor.startup_steps.add(clear_after_restart)
supervisor.loops.add(dispatcher.dispatch)
supervisor.loops.add(epic_approval.obey_answers)
supervisor.loops.add(show_on_tasks)
supervisor.loops.add(recovery.recover)
supervisor.loops.add(changes.close_leftovers)
supervisor.loops.add(purge_erased_prompts)
supervisor.after_each_change(end_forbidden_tasks)
retention.cleanups.add(records.forget_old)
retention.cleanups.add(forget_finished)
copies.disowning.add(recovery.disown_tasks)
clock.deadlines.add(clock.Deadline(Task, "next_attempt_at", where={"state": State.QUEUED}))
clock.deadlines.add(clock.Deadline(Task, "first_refused_at", where={"state": State.QUEUED}))
clock.deadlines.add(clock.Deadline(Task, "held_until", transitions.QUIET, {"state": State.OUTCOME_UNKNOWN}))
for column in ("approve_by", "lapses_at"):
    for source, wait in ((Approval.TOOL, approvals.WAIT), (Approval.EPIC, epic_approval.WAIT)):
        clock.deadlines.add(clock.Deadline(Approval, column, wait, {"source": source, "state": "waiting"}))
