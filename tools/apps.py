"""What the workbench adds to the hooks in every process. `startup` has what only the server needs."""

from django.apps import AppConfig

from hermesbridge import hooks


class ToolsConfig(AppConfig):
    name = "tools"
    verbose_name = "Workbench"

    def ready(self) -> None:
        from hermesbridge.links import IdField
        from tools import checks, client_options, connect, importers, reach
        from tools.access import paths
        from tools.changes import journal
        from tools.commands import records
        from tools.mcp import changes, commands, files
        from tools.models import Change, Process
        from tools.sandbox import scratch

        hooks.tools += [
            changes.changes,
            changes.undo_patch,
            commands.exec_command,
            commands.write_stdin,
            files.workspace,
            files.read,
            files.find,
            files.view_image,
            files.edit,
            files.write_file,
            files.apply_patch,
            files.download_artifact,
        ]
        hooks.id_fields += [IdField("session_id", Process), IdField("change_id", Change)]
        hooks.client_reach += [reach.folders, reach.commands, reach.switches, reach.hosts]
        hooks.bridge_reach += [reach.nested_roots, reach.patterns, reach.wide_roots]
        hooks.rights += [reach.of_roots, reach.of_clients, reach.of_rules]
        hooks.writable_folders += [paths.writable_roots]
        hooks.readable_folders += [paths.readable_roots]

        hooks.checks += [
            checks.roots,
            checks.each_root,
            checks.default_root,
            checks.rg,
            *checks.SWITCHES,
            checks.commands_have_a_root,
            checks.unlisted_commands,
            checks.sandbox,
            checks.witness,
            checks.allowed_commands,
            checks.each_rule,
            checks.interrupted_patch,
            checks.checkpoints,
            checks.undo_store,
            checks.old_backups,
        ]
        hooks.client_options += [client_options.OPTION]
        hooks.level_grants += [connect.LEVEL_GRANT]
        hooks.connect_steps += connect.STEPS
        hooks.old_addons += [connect.OLD_ADDON]
        hooks.client_limits += [connect.pass_roots]
        hooks.importers += [importers.IMPORTER]

        hooks.after_restore += [records.disown_commands, journal.disown]
        hooks.when_disk_is_full += [scratch.remove_all]
