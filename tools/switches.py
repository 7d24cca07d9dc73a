"""What a client needs before it may patch, run a command or download."""

from hermesbridge import clients, program
from hermesbridge.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.models import Group
from tools.confinement import Confinement
from tools.models import workbench_settings


def may_patch(caller: Caller) -> None:
    _require(caller, "allow_patch")


def may_run(caller: Caller) -> None:
    _require(caller, "allow_exec")


def may_download(caller: Caller) -> None:
    _require(caller, "allow_save")


def _require(earlier: Caller, key: str) -> None:
    """Work in progress asks again, so this looks at the client as it is now."""
    caller = clients.active().get(earlier.id)
    if caller is None:
        raise BridgeError("not_allowed", f"The owner has revoked client {earlier.name}.", status=403)
    calls.require_group(caller, Group.WORKBENCH)
    calls.require_writing(caller)
    if not getattr(workbench_settings(), key):
        raise calls.switched_off(key)
    confinement = Confinement(caller)
    confinement.require_roots()
    if all(area.read_only for area in confinement.areas):
        raise BridgeError(
            "read_only",
            f"Every root of this client is read-only. `{program.NAME} root add PATH` makes one writable.",
            status=403,
        )
