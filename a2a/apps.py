"""What delegation adds to the hooks in every process. `startup` has what only the server needs."""

from functools import partial

from django.apps import AppConfig

from hermesbridge import hooks


class A2AConfig(AppConfig):
    name = "a2a"
    verbose_name = "Delegation"

    def ready(self) -> None:
        from a2a import checks, client_options, connect, grants, notices, reach
        from a2a.dispatch import changes, corrections, recovery
        from a2a.ledger import approvals, events, trail
        from a2a.ledger.kinds import DISPATCH_SLOTS, TASK_SLOTS, KindRules
        from a2a.mcp import chat, kanban, tasks, workers
        from a2a.models import Kind, Task
        from hermesbridge.links import IdField
        from hermesbridge.models import Group

        events.task_ended.connect(notices.tell_of_the_end)
        events.task_ended.connect(approvals.close_requests_of)
        events.task_ended.connect(corrections.doubt_the_unsettled)
        events.task_ended.connect(trail.settle)
        hooks.after_calls_recorded += [trail.settle_calls]

        hooks.tools += [
            chat.hermes_status,
            chat.hermes_chat,
            chat.hermes_contexts,
            kanban.quick_task,
            kanban.lead_delegate,
            kanban.lead_task_status,
            kanban.kanban_view,
            tasks.hermes_task_get,
            tasks.hermes_tasks_list,
            tasks.hermes_task_wait,
            tasks.hermes_task_steer,
            tasks.hermes_task_cancel,
            tasks.hermes_task_approve,
            workers.agents,
        ]
        objection = grants.objection_to_delegation
        both_slots = (TASK_SLOTS, DISPATCH_SLOTS)
        hooks.task_kinds += [
            KindRules(Kind.CHAT, objection, Group.DELEGATE, may_ask=True, has_turn_budget=True),
            KindRules(Kind.A2A, objection, Group.DELEGATE, may_ask=True),
            KindRules(Kind.QUICK, objection, Group.DELEGATE, slots=both_slots),
            # The owner, not the client, chose an epic's profile.
            KindRules(Kind.EPIC, partial(objection, any_profile=True), Group.DELEGATE, slots=both_slots),
            # Workers have a limit of their own, which refuses one too many instead of queueing it.
            KindRules(Kind.WORKER, grants.objection_to_run, Group.WORKERS, slots=(), owns_conversation=True),
        ]
        hooks.id_fields += [IdField("bridge_task_id", Task, "public_id", "state")]
        hooks.after_undo_of_task += [changes.note_undo]
        hooks.client_reach += [reach.delegation]
        hooks.rights += [reach.rights_in_hermes]

        hooks.checks += [
            checks.gateway,
            checks.tasks,
            checks.named_profiles,
            checks.granted_profiles,
            checks.delegate_group,
            checks.plugin_attaches,
            checks.who_needs_more,
            checks.unconfined_and_read_only,
            checks.lead_profile,
            checks.kanban_tools,
            checks.kanban_boards,
            checks.project_folder,
            checks.workers,
            checks.workers_switch,
            checks.worker_model,
            checks.workers_group,
            checks.hermes_card,
            checks.served_without_delegation,
            checks.own_card,
        ]
        hooks.conversation_checks += [checks.conversation]
        hooks.client_options += [client_options.OPTION]
        hooks.connect_steps += connect.STEPS
        hooks.old_addons += [connect.OLD_ADDON]

        hooks.after_restore += [recovery.disown_tasks]
