from hermesbridge import retention
from hermesbridge.background import supervisor
from tools import journal
from tools.commands import records
from tools.patching import changes

# Commands first, so that none is still writing while a patch is settled.
supervisor.startup_steps.add(records.end_leftovers)
supervisor.startup_steps.add(journal.recover)
retention.cleanups.add(changes.forget)
retention.cleanups.add(records.forget)
