"""App configurations. Not `apps.py`: in a wheel, `hermesbridge/apps/` holds the other four apps."""

from django.apps import AppConfig
from django.contrib.admin.apps import AdminConfig
from django.db.models.signals import post_migrate, pre_migrate

from hermesbridge.registry import import_from_apps


class CoreConfig(AppConfig):
    name = "hermesbridge"
    verbose_name = "Bridge"

    def ready(self) -> None:
        from hermesbridge.dashboard import local_time
        from hermesbridge.storage import config_cache

        local_time.restore_machine_zone()
        pre_migrate.connect(config_cache.drop_triggers, sender=self)
        post_migrate.connect(config_cache.install_triggers, sender=self)


class OwnerAdminConfig(AdminConfig):
    default_site = "hermesbridge.dashboard.site.OwnerSite"

    def ready(self) -> None:
        super().ready()
        import_from_apps("admin")
