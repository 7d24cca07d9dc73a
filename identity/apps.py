"""What identity adds to the hooks in every process. `startup` has what only the server needs."""

from django.apps import AppConfig
from django.db.models.signals import post_delete, post_save

from hermesbridge import hooks


class IdentityConfig(AppConfig):
    name = "identity"

    def ready(self) -> None:
        from identity import checks, client_options, connect, importers, models, reach, snapshot

        for model in (models.Peer, models.Account, models.Board, models.IdentitySettings):
            post_save.connect(snapshot.publish_on_commit, sender=model)
            post_delete.connect(snapshot.publish_on_commit, sender=model)

        hooks.client_reach += [reach.memory]
        hooks.bridge_reach += [reach.owners]
        hooks.rights += [reach.other_peers]

        hooks.checks += [
            checks.plugin,
            checks.what_the_plugin_reads,
            checks.account_of_a_client,
            checks.fallback_peer,
            checks.honcho_profiles,
        ]
        hooks.client_options += [client_options.OPTION]
        hooks.connect_steps += connect.STEPS
        hooks.old_addons += [connect.OLD_ADDON]
        hooks.importers += [importers.IMPORTER]
