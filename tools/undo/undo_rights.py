"""What a client's undo may do. The owner's is bound only in what it may merge."""

import os

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import client_written_secrets, paths, writing
from tools.access.paths import PathAccess
from tools.changes import summary
from tools.changes.standing import Share
from tools.changes.states import PathState
from tools.fs.paths import deepest_holder, fold, is_inside
from tools.git.repository import GitFolders
from tools.models.changes import Cause
from tools.undo import checked_state
from tools.undo.reversal import Reversal


def require_reach(caller: Caller, shares: list[Share]) -> None:
    """A command may change links and git's files, which no patch may, and so its undo may too."""
    path_access, folders = PathAccess(caller), set()
    own_files = tuple(f"{fold(path).rstrip('/')}/" for path in paths.bridge_files())
    for share in shares:
        change = share.change
        if share.units and change.may_hold_others_work:
            cause = f"{change} may hold other people's work, and only the owner may undo it. Nothing was undone."
            raise BridgeError("owner_only", cause, "Ask the owner, or reverse your part with a new patch.", status=403)
        for step in share.steps:
            state = step.after or step.before
            is_shut = path_access.shuts(step.path, summary.is_folder(state))
            if (is_shut and not is_clients_own(step.path, state)) or f"{fold(step.path)}/".startswith(own_files):
                cause = f"{clip(step.path, 300)} is protected, so nothing was undone."
                raise BridgeError("protected_path", cause, "The owner can undo it in the admin.", status=403)
            if any(is_inside(step.path, folder) for folder in change.git_folders):
                folders.update(set(change.roots) - set(change.git_folders))  # These gave the right to write there.
            else:
                folders.add(os.path.dirname(step.path))
    roots = [root.real for root in path_access.every_root]
    # A folder may not be one just now, so its root answers for it.
    for root, folder in {deepest_holder(folder, roots, folder): folder for folder in sorted(folders)}.items():
        paths.require_writable(path_access.locate(root), folder)


def require_writes(caller: Caller, shares: list[Share], reversal: Reversal) -> None:
    path_access = PathAccess(caller)
    for share in shares:
        for step in share.steps if share.change.cause == Cause.PATCH else ():
            is_plain = all(each is None or each.is_file for each in (step.before, step.after))
            if is_plain and os.path.realpath(step.path) == step.path:
                writing.locate_to_write(path_access, step.path)
    checked_state.require_a_checked_state(list(reversal.steps.values()), shares, reversal.store)


class MergeCheck:
    """The test of whether a file with this content may be merged, which copies it to the store."""

    def __init__(self, caller: Caller | None) -> None:
        self._caller, self._path_access, self._git_folders = caller, PathAccess(caller), GitFolders()
        self.protected: set[str] = set()
        """The files that it has refused for what they hold."""

    def __call__(self, path: str, content: bytes) -> bool:
        if self._caller and self._git_folders.holder_of(path):  # It would be a configuration that was never checked.
            return False
        if self._path_access.hides(path) or self._path_access.secrets_in(path, content):
            self.protected.add(path)
            return False
        return True


def is_clients_own(path: str, state: PathState | None) -> bool:
    return state is not None and client_written_secrets.has(path, state.digest)
