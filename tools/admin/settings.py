from django.contrib import admin

from hermesbridge.admin.base import SettingsAdmin
from tools.models import WorkbenchSettings


@admin.register(WorkbenchSettings)
class WorkbenchSettingsAdmin(SettingsAdmin):
    fieldsets = [
        ("Files", {"fields": ["allow_patch", "protected_patterns"]}),
        ("Commands", {"fields": ["allow_exec", "unlisted_commands", "sandbox_hosts", "exec_timeout"]}),
        ("Downloads", {"fields": ["allow_save", "download_hosts"]}),
    ]
