from hermesbridge import retention
from hermesbridge.background import supervisor
from tools.changes import journal, undo
from tools.commands import records

# Commands first, so that none is still writing while a patch is settled.
supervisor.startup_steps.add(records.end_leftovers)
supervisor.startup_steps.add(journal.recover)
retention.cleanups.add(undo.forget)
retention.cleanups.add(records.forget)
