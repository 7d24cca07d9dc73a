"""What the server runs for the workbench, at its start and from then on, and what the admin shows of it."""

from hermesbridge import hooks
from hermesbridge.background import pools
from hermesbridge.dashboard.menu import MenuLink, Section
from tools import panels
from tools.access import added_remotes, client_written_secrets, committed_content, known_content, seen_files
from tools.admin.roots import RootAccessInline, RootGrantInline
from tools.changes import checkpoints, flags, journal, purge, retention, snapshots
from tools.commands import held_files, records, sessions
from tools.sandbox import guard_record, set_aside


def register() -> None:
    hooks.startup_steps += [
        records.end_leftovers,  # First, so that no command is still writing while a patch is settled.
        journal.recover,
        guard_record.recover,
        held_files.recover,
        checkpoints.recover,
        purge.purge_once,
    ]
    hooks.loops += [snapshots.take_first_snapshots, snapshots.catch_up]
    hooks.after_config_change += [_obey_stop_requests]
    hooks.cleanups += [retention.forget, client_written_secrets.forget, records.forget, flags.forget]
    hooks.cleanups += [set_aside.forget, known_content.forget, committed_content.forget, added_remotes.forget]
    hooks.cleanups += [seen_files.forget]

    hooks.client_inlines += [RootAccessInline, RootGrantInline]
    hooks.panels += [panels.flagged_files, panels.commands, panels.changes]
    hooks.menu_links += [MenuLink("Review", "admin:tools_change_review", Section.ACTIVITY, 39)]
    hooks.checklist += [panels.approve_a_folder]
    hooks.remedy_links += [panels.offer_a_rule]


async def _obey_stop_requests() -> None:
    """End the commands that the owner has stopped from the terminal."""
    for pk in await pools.database(records.stop_requests):
        sessions.stop(pk)
