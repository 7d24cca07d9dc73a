from collections.abc import Iterator

from hermesbridge.checks import doctor
from hermesbridge.lib import program
from tools.changes import journal, purge, snapshots


@doctor.check("patches")
def interrupted_patch() -> Iterator[doctor.Finding]:
    if journal.journal_file().exists():
        fix = f"`{program.NAME} runserver` settles it at its start. If this stays, logs/server.log says why."
        yield doctor.warn("A patch is being written, or was interrupted.", fix)
    elif waiting := journal.waiting_files():
        cause = f"A change was interrupted, and {journal.awaited_folder(waiting[0])} has been away since."
        fix = f"Put the folder back, and the server settles it. If it is gone for good, delete {waiting[0]}."
        yield doctor.warn(cause, fix)
    else:
        yield doctor.ok("No patch is half written.")


@doctor.check("checkpoints")
def checkpoints() -> Iterator[doctor.Finding]:
    gaps = snapshots.gaps()
    if too_large := [root for root, gap in gaps.items() if gap == snapshots.TOO_LARGE]:
        cause = f"What commands change cannot be undone in {', '.join(too_large)}: it is too large for checkpoints."
        yield doctor.warn(cause, "Approve single projects, or list its large folders in a .gitignore.")
    else:
        progress = " ".join(f"{root}: {gap}" for root, gap in gaps.items())
        yield doctor.ok(progress or "No root is too large for checkpoints.")


@doctor.check("old backups")
def old_backups() -> Iterator[doctor.Finding]:
    if backups := purge.unpurged_backups():
        names = ", ".join(map(str, backups))
        cause = f"These backups may hold secrets, which earlier versions copied from your roots: {names}."
        yield doctor.warn(cause, "Delete them once the upgrade works, and any that `backup` made before it.")
    else:
        yield doctor.ok("No backup of an upgrade holds secrets from your roots.")
