"""What a client needs before it may patch, run a command or download."""

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access
from hermesbridge.lib import program
from hermesbridge.models import Group
from tools.access.view import Confinement
from tools.models import workbench_settings


def may_patch(caller: Caller) -> None:
    _require(caller, "allow_patch")


def may_run(caller: Caller) -> None:
    _require(caller, "allow_exec")


def may_download(caller: Caller) -> None:
    _require(caller, "allow_save")


def _require(earlier: Caller, key: str) -> None:
    """Work in progress asks again, so this looks at the client as it is now."""
    caller = access.caller_now(earlier, Group.WORKBENCH)
    access.require_writing(caller)
    if not getattr(workbench_settings(), key):
        raise access.switched_off(key)
    confinement = Confinement(caller)
    confinement.require_roots()
    if all(root.read_only for root in confinement.roots):
        raise BridgeError(
            "read_only",
            "Every root of this client is read-only.",
            f"`{program.NAME} root add PATH` makes one writable.",
            status=403,
        )
