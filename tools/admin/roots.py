import os
from typing import Any

from django.contrib import admin

from hermesbridge.admin.base import FreshForm, ModelAdmin, ModelForm, StackedInline, TabularInline, client_inlines
from tools.models import Root, RootAccess, RootGrant


@admin.register(Root)
class RootAdmin(ModelAdmin):
    form = FreshForm
    list_display = ["path", "enabled", "read_only", "exists"]
    readonly_fields = ["resolved"]

    @admin.display(boolean=True)
    def exists(self, root: Root) -> bool:
        return os.path.isdir(root.path)


@client_inlines.add
class RootAccessInline(StackedInline):
    model = RootAccess
    can_delete = False


class RootGrantForm(ModelForm):
    def save(self, commit: bool = True) -> Any:
        """Listing a root means "only these", also if the owner forgot the checkbox."""
        RootAccess.objects.update_or_create(client=self.instance.client, defaults={"all_roots": False})
        return super().save(commit)


@client_inlines.add
class RootGrantInline(TabularInline):
    model = RootGrant
    form = RootGrantForm
    extra = 0
