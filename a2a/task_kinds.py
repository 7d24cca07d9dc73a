"""The kinds of task that clients ask for, and the backend that only workers use."""

from functools import partial

from a2a import backends, grants
from a2a.ledger.kinds import DISPATCH_SLOTS, TASK_SLOTS, KindRules, registry
from a2a.models import Kind
from a2a.workers import backend
from a2a.workers.backend import OneShotBackend
from hermesbridge.models import Group

_BOTH_SLOTS = (TASK_SLOTS, DISPATCH_SLOTS)

registry.add(KindRules(Kind.CHAT, grants.objection, Group.DELEGATE, may_ask=True, has_turn_budget=True))
registry.add(KindRules(Kind.A2A, grants.objection, Group.DELEGATE, may_ask=True))
registry.add(KindRules(Kind.QUICK, grants.objection, Group.DELEGATE, slots=_BOTH_SLOTS))
# The owner, not the client, chose an epic's profile.
registry.add(KindRules(Kind.EPIC, partial(grants.objection, any_profile=True), Group.DELEGATE, slots=_BOTH_SLOTS))
# Workers have a limit of their own, which refuses one too many instead of queueing it.
registry.add(KindRules(Kind.WORKER, backend.objection_to_run, Group.WORKERS, slots=(), owns_conversation=True))

backends.registry.add(OneShotBackend())
