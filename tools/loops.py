from hermesbridge import runtime
from tools import journal
from tools.commands import records
from tools.patching import changes

# Commands first, so that none is still writing while a patch is settled.
runtime.startup_steps.add(records.end_leftovers)
runtime.startup_steps.add(journal.recover)
runtime.cleanups.add(changes.forget)
runtime.cleanups.add(records.forget)
