from django import forms
from django.contrib import admin

from a2a.models import DelegationGrant, DelegationSettings
from hermesbridge.admin.base import SettingsAdmin, StackedInline
from hermesbridge.fields import LinesField


@admin.register(DelegationSettings)
class DelegationSettingsAdmin(SettingsAdmin):
    position = 30
    doctor_checks = ("gateway", "profile", "lead_profile", "kanban_tools", "workers", "a2a_server")
    switches = ("allow_delegate", "agents_enabled")
    fieldsets = [
        ("Tasks", {"fields": ["allow_delegate", "hermes_backend", "max_concurrent_tasks", "max_turns"]}),
        ("Quick tasks and epics", {"fields": ["max_concurrent_dispatches", "lead_profile"]}),
        ("Workers", {"fields": ["agents_enabled", "agents_max_workers", "worker_provider", "worker_model"]}),
        ("Serving A2A", {"fields": ["a2a_server_enabled"]}),
        ("Hermes's A2A plugin", {"fields": ["hermes_a2a_url", "hermes_a2a_token", "hermes_a2a_conversation_dir"]}),
    ]


class DelegationGrantInline(StackedInline):
    model = DelegationGrant
    can_delete = False
    fields = ["profiles", "hermes_tools", "unconfined", "may_approve"]
    formfield_overrides = {LinesField: {"widget": forms.Textarea(attrs={"rows": 3, "cols": 30})}}
