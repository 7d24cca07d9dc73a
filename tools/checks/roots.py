import os
from collections.abc import Iterator
from pathlib import Path

from hermesbridge.checks import doctor
from hermesbridge.lib import program
from tools.models import Root


@doctor.check("roots")
def roots() -> Iterator[doctor.Finding]:
    enabled = list(Root.objects.filter(enabled=True))
    if not enabled:
        yield doctor.warn("No folder is approved, so clients can read nothing.", f"Run `{program.NAME} root add PATH`.")
    elif findings := [finding for root in enabled if (finding := _examine(root))]:
        yield from findings
    else:
        yield doctor.ok(f"Approved: {', '.join(root.path for root in enabled)}.")


def _examine(root: Root) -> doctor.Finding | None:
    remove = f"`{program.NAME} root remove {program.quote(root.path)}`"
    if not os.path.isdir(root.path):
        return doctor.fail(f"{root.path} is not a folder any more.", f"Put it back, or run {remove}.")
    if (real := os.path.realpath(root.path)) != root.resolved:
        return doctor.fail(
            f"{root.path} leads to {real} now, which was never approved.",
            f"If that is right, run `{program.NAME} root add {program.quote(root.path)}`.",
        )
    if not os.access(real, os.R_OK | os.X_OK):
        return doctor.fail(f"{root.path} cannot be read.", f"Change its permissions, or run {remove}.")
    if not root.read_only and Path.home().resolve().is_relative_to(real):
        return doctor.warn(
            f"{root.path} holds your whole home folder, so a patch could change what your shell runs.",
            f"Approve single projects, and run {remove}.",
        )
    return None
