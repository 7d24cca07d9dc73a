"""The checklist's step for roots."""

from django.urls import reverse

from hermesbridge.connect.levels import Level
from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import ChecklistItem
from tools.models import Root


@registry.checklist.add
def approve_a_folder() -> ChecklistItem:
    return ChecklistItem(
        10,
        "Approve a folder",
        done=Root.objects.exists(),
        advice="Clients reach only the folders that you approve, which are called roots. Choose what they may do:",
        command="setup",
        url=reverse("admin:tools_root_add"),
        link="Or approve one here, and leave the switches as they are",
        choices=[
            (level.capitalize(), level.meaning, reverse("admin:tools_root_set_up", query={"access": level}))
            for level in Level
        ],
    )
