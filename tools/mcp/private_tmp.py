"""Where the /tmp of a client's sandboxed commands really lies, so that its file tools see the same one."""

from functools import partial

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from tools.access import switches
from tools.access.paths import PathAccess
from tools.sandbox import levels, scratch
from tools.sandbox.levels import SandboxLevel


def view_of(caller: Caller) -> PathAccess:
    return PathAccess(caller, find_tmp=partial(_folder_of, caller))


def _folder_of(caller: Caller) -> str:
    """Give nothing for a client whose commands have no lasting /tmp of their own."""
    try:
        switches.may_run(caller)
        if levels.best() is not SandboxLevel.FULL:
            return ""
        own = scratch.shared(caller.id)
        own.prepare()
    except (BridgeError, OSError):
        return ""
    return own.tmp
