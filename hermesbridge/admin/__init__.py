"""The core's admin pages."""

from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group

from hermesbridge.admin import audit, clients, settings

__all__ = ["audit", "clients", "settings"]

# There is one owner, so Django's permission groups would only be confused with a client's groups.
auth_admin.admin.site.unregister(Group)  # type: ignore[attr-defined]
