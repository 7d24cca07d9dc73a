"""The checklist's step for roots."""

from django.urls import reverse

from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import ChecklistItem
from tools.models import Root


@registry.checklist.add
def approve_a_folder() -> ChecklistItem:
    return ChecklistItem(
        10,
        "Approve a folder",
        done=Root.objects.exists(),
        advice="Clients can read only the folders that you approve, which are called roots.",
        command="root add PATH",
        url=reverse("admin:tools_root_add"),
        link="Or approve one here",
    )
