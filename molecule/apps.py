"""What Molecule adds to the hooks in every process. `startup` has what only the server needs."""

from django.apps import AppConfig

from hermesbridge import hooks


class MoleculeConfig(AppConfig):
    name = "molecule"
    verbose_name = "Molecule"

    def ready(self) -> None:
        from a2a.ledger import events
        from molecule import checks, connect, importers, inbox, outbox, reach

        events.task_ended.connect(outbox.queue_reply)

        hooks.task_kinds += [inbox.TASK_KIND]
        hooks.bridge_reach += [reach.listener]
        hooks.rights += [reach.secret]

        hooks.checks += [checks.molecule, checks.profile]
        hooks.connect_steps += connect.STEPS
        hooks.old_addons += [connect.OLD_ADDON]
        hooks.hermes_profiles += [connect.called_profiles]
        hooks.importers += [importers.IMPORTER]

        hooks.after_restore += [outbox.hold_back]
