from django.contrib import admin

from hermesbridge.admin.base import SettingsAdmin
from hermesbridge.models import BridgeSettings


@admin.register(BridgeSettings)
class BridgeSettingsAdmin(SettingsAdmin):
    position = 10
    doctor_checks = ("port", "paused", "tunnel", "oauth", "notifications", "hermes_home")
    fieldsets = [
        ("Switches", {"fields": ["read_only", "paused"]}),
        ("Server", {"fields": ["port", "tunnel_host", "retention_days"]}),
        ("OAuth", {"fields": ["oauth_enabled", "oauth_metadata_hosts"]}),
        ("Notifications", {"fields": ["notify_desktop", "notify_command"]}),
        ("Finding Hermes", {"fields": ["hermes_api_url", "hermes_api_key", "hermes_bin"]}),
    ]
