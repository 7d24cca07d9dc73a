from hermesbridge import retention
from hermesbridge.background import pools, supervisor
from hermesbridge.models import Approval
from hermesbridge.storage import clock, copies, reserve
from tools.access import clients_own
from tools.changes import approval, checkpoints, flags, journal, purge, snapshots, timeline
from tools.commands import approvals, sessions
from tools.sandbox import git_guard, scratch

# Commands first, so that none is still writing while a patch is settled.
supervisor.startup_steps.add(sessions.end_leftovers)
supervisor.startup_steps.add(journal.recover)
supervisor.startup_steps.add(git_guard.recover)
supervisor.startup_steps.add(checkpoints.recover)
supervisor.startup_steps.add(purge.purge_once)
supervisor.loops.add(snapshots.take_first_snapshots)
supervisor.loops.add(snapshots.catch_up)
retention.cleanups.add(timeline.forget)
retention.cleanups.add(clients_own.forget)
retention.cleanups.add(sessions.forget)
retention.cleanups.add(flags.forget)
reserve.leftovers.add(scratch.remove_all)
copies.disowning.add(sessions.disown_commands)
copies.disowning.add(journal.disown)
for source, wait in ((Approval.WORKBENCH, approvals.WAIT), (Approval.PATCH, approval.WAIT)):
    for column in ("approve_by", "lapses_at"):
        clock.deadlines.add(clock.Deadline(Approval, column, wait, {"source": source, "state": "waiting"}))


@supervisor.after_each_change
async def obey_stop_requests() -> None:
    """End the commands that the owner has stopped from the terminal."""
    for pk in await pools.database(sessions.stop_requests):
        sessions.stop(pk)
