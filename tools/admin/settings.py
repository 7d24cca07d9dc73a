from django.contrib import admin

from hermesbridge.admin.base import SettingsAdmin
from tools.models import WorkbenchSettings


@admin.register(WorkbenchSettings)
class WorkbenchSettingsAdmin(SettingsAdmin):
    position = 20
    doctor_checks = ("roots", "patches", "sandbox", "rules", "rg")
    fieldsets = [
        ("Files", {"fields": ["allow_patch", "protected_patterns"]}),
        ("Commands", {"fields": ["allow_exec", "unlisted_commands", "exec_timeout", "max_exec_timeout"]}),
        ("Sandbox", {"fields": ["sandbox_hosts", "unlisted_hosts", "sandbox_megabytes"]}),
        ("Caps", {"fields": ["command_memory_megabytes", "command_processes"]}),
        ("Undo", {"fields": ["witness_commands", "undo_megabytes"]}),
        ("Downloads", {"fields": ["allow_save", "download_hosts"]}),
    ]
