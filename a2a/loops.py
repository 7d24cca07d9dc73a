"""The ledger's background work."""

from a2a import dispatcher
from a2a.workers import permission, roster
from hermesbridge import runtime

runtime.loops.add(dispatcher.dispatch)
runtime.loops.add(permission.end_forbidden_workers)
runtime.cleanups.add(roster.forget_old)
