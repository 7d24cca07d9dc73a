from hermesbridge import retention, runtime
from tools import journal
from tools.commands import records
from tools.patching import changes

# Commands first, so that none is still writing while a patch is settled.
runtime.startup_steps.add(records.end_leftovers)
runtime.startup_steps.add(journal.recover)
retention.cleanups.add(changes.forget)
retention.cleanups.add(records.forget)
