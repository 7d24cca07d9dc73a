"""Whether the owner would hear of an approval."""

from collections.abc import Iterator
from contextlib import suppress

from hermesbridge import notifications
from hermesbridge.checks import doctor
from hermesbridge.errors import BridgeError
from hermesbridge.models import bridge_settings


@doctor.check("notifications")
def ways_to_tell_the_owner() -> Iterator[doctor.Finding]:
    """Check how the owner can be notified. It sends nothing. Having no desktop is no fault, since a server has none."""
    settings, ways = bridge_settings(), []
    if settings.notify_desktop:
        with suppress(BridgeError):
            notifications.require_desktop()
            ways.append("on the desktop")
    if settings.notify_command:
        ways.append(f"by {notifications.command_words(settings.notify_command)[0]}")
    if ways:
        yield doctor.ok(f"You are told of approvals {' and '.join(ways)}.")
    else:
        why = "No desktop here takes notifications" if settings.notify_desktop else "notify_desktop is off"
        yield doctor.ok(f"{why} and notify_command is empty, so only the admin and the terminal show an approval.")
