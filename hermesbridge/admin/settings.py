"""The bridge's own settings, and who may sign in. There is one owner, so Django's groups are left out."""

from typing import Any

from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.forms import UserChangeForm
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from hermesbridge.admin.base import FreshForm, ModelAdmin, SettingsAdmin
from hermesbridge.dashboard.menu import Section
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


admin.site.unregister([Group, User])


class UserForm(FreshForm, UserChangeForm):  # type: ignore[type-arg]
    pass


@admin.register(User)
class UserAdmin(ModelAdmin, auth_admin.UserAdmin):  # type: ignore[type-arg]
    section, position = Section.SETTINGS, 90
    form = UserForm
    list_display = ["username", "is_active", "last_login"]
    list_filter = search_fields = ()
    fieldsets = [(None, {"fields": ["username", "password", "is_active", "last_login"]})]
    help_texts = {
        "username": "The name to sign in with, if a password is set. A sign-in link needs neither.",
        "is_active": "Turn it off to keep this user out. You cannot shut yourself out.",
        "last_login": "When this user last signed in.",
    }

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["last_login", *(["is_active"] if obj == request.user else [])]

    def has_add_permission(self, request: HttpRequest) -> bool:
        """`createsuperuser` adds one."""
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return obj != request.user and super().has_delete_permission(request, obj)
