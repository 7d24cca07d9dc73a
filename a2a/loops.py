"""The ledger's background work."""

from a2a import dispatcher
from hermesbridge import runtime

runtime.loops.add(dispatcher.dispatch)
