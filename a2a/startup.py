"""What the server runs and serves for delegation, and what the admin shows of it."""

from a2a import api, needs, panels
from a2a.admin.settings import DelegationGrantInline
from a2a.dispatch import cancellation, changes, dispatcher, held_tasks, recovery
from a2a.ledger import approvals, attachments, retention, transitions
from a2a.ledger.states import State
from a2a.models import Task
from a2a.protocol import wire
from a2a.protocol.server import agent_card
from a2a.protocol.server.endpoint import application as serve_a2a
from a2a.task_tools import turns
from a2a.task_tools.endpoint import application as serve_task_tools
from a2a.workers import lifecycle
from hermesbridge import hooks
from hermesbridge.hermes_plugin.terms import TOOL_ROUTE
from hermesbridge.models import Approval
from hermesbridge.storage.clock import Deadline
from hermesbridge.web.routes import RoutePolicy


def register() -> None:
    hooks.startup_steps += [
        dispatcher.note_inherited_tasks,
        attachments.erase_leftovers,
        changes.drop_unnamed,
        turns.note_inherited,
        approvals.clear_after_restart,
    ]
    hooks.loops += [
        dispatcher.dispatch,
        held_tasks.obey_answers,
        approvals.show_on_tasks,
        recovery.recover,
        changes.close_leftovers,
        retention.purge_erased_prompts,
    ]
    hooks.after_config_change += [cancellation.end_forbidden_tasks]
    hooks.cleanups += [lifecycle.forget_old, retention.forget_finished]
    hooks.deadlines += [
        Deadline(Task, "next_attempt_at", where={"state": State.QUEUED}),
        Deadline(Task, "first_refused_at", where={"state": State.QUEUED}),
        Deadline(Task, "held_until", transitions.QUIET, {"state": State.OUTCOME_UNKNOWN}),
    ]
    for column in ("approve_by", "lapses_at"):
        hooks.deadlines += [
            Deadline(Approval, column, held_tasks.WAIT, {"source": Approval.EPIC, "state": "waiting"}),
            Deadline(Approval, column, held_tasks.WAIT, {"source": Approval.UNDO, "state": "waiting"}),
        ]

    hooks.routes += [
        RoutePolicy("/a2a/rpc", through_tunnel=True, needs_token=True, token_in_path=True, application=serve_a2a),
        RoutePolicy(wire.CARD_PATH, through_tunnel=True, token_in_path=True, view=agent_card.view),
        # It takes only a task's token, which opens nothing else.
        RoutePolicy(TOOL_ROUTE, application=serve_task_tools),
    ]
    hooks.rest_routers += [("", api.router)]

    hooks.client_inlines += [DelegationGrantInline]
    hooks.panels += [panels.hermes, panels.tasks]
    hooks.needs += [needs.questions, needs.blocked_cards, needs.failed_tasks, needs.tasks_of_unknown_outcome]
    hooks.checklist += [panels.reach_hermes]
    hooks.charts += [panels.TOKENS_CHART]
