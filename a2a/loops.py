"""The ledger's background work."""

from a2a.dispatching import dispatcher, recovery
from a2a.dispatching.permission import end_forbidden_tasks
from a2a.ledger import forgetting
from a2a.workers import permission, roster
from hermesbridge import runtime

runtime.loops.add(dispatcher.dispatch)
runtime.loops.add(recovery.recover)
runtime.loops.add(end_forbidden_tasks)
runtime.loops.add(permission.end_forbidden_workers)
runtime.loops.add(forgetting.purge_erased_prompts)
runtime.cleanups.add(roster.forget_old)
runtime.cleanups.add(forgetting.forget_finished)
