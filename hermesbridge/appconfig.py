"""What the core adds to the hooks in every process. Not `apps.py`: in a wheel, `hermesbridge/apps/` holds the apps."""

from django.apps import AppConfig
from django.contrib.admin.apps import SimpleAdminConfig
from django.db.models.signals import post_migrate, pre_migrate

from hermesbridge import hooks


class CoreConfig(AppConfig):
    name = "hermesbridge"
    verbose_name = "Bridge"

    def ready(self) -> None:
        from hermesbridge import links, reach
        from hermesbridge.approvals import sources
        from hermesbridge.auth import signin, standing_rights
        from hermesbridge.auth.oauth import pairing
        from hermesbridge.chat import pairing as chat_pairing
        from hermesbridge.checks import data_folder, hermes_agent, registrations, server
        from hermesbridge.connect import steps, targets
        from hermesbridge.dashboard import local_time
        from hermesbridge.models import Approval
        from hermesbridge.storage import config_cache

        local_time.restore_machine_zone()
        pre_migrate.connect(config_cache.drop_triggers, sender=self)
        post_migrate.connect(config_cache.install_triggers, sender=self)

        hooks.id_fields += [links.IdField("approval_id", Approval, "public_id")]
        hooks.client_reach += [reach.ways_in, reach.signed_in_apps]
        hooks.bridge_reach += [reach.public_ways_in]
        hooks.rights += [standing_rights.of_clients, standing_rights.of_apps, chat_pairing.rights]
        # The files that `connect` edits tell other programs what to run.
        hooks.protected_files += [targets.editable_files, standing_rights.protected_paths]
        hooks.connect_steps += steps.STEPS
        hooks.after_restore += [
            standing_rights.withdraw_ended,
            sources.withdraw_open_requests,
            signin.forget_links,
            pairing.forget_all,
            chat_pairing.forget_codes,
        ]
        hooks.checks += [
            server.port,
            server.paused,
            server.handshake,
            server.tunnel,
            server.remote_client,
            hermes_agent.named_program,
            hermes_agent.installed,
            hermes_agent.same_home,
            hermes_agent.add_ons,
            data_folder.imported_files,
            server.notify_command,
            server.desktop_notifications,
            server.signed_in_apps,
            registrations.registrations,
            registrations.gateway_has_the_bridge,
            data_folder.withdrawn,
        ]


class OwnerAdminConfig(SimpleAdminConfig):
    """The admin's pages are left to `startup`, so that the owner's commands need not load them."""

    default_site = "hermesbridge.dashboard.site.OwnerSite"
