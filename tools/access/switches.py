"""What a client needs before it may patch, run a command or download."""

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access
from hermesbridge.lib import program
from hermesbridge.models import Group
from tools.access.paths import PathAccess
from tools.models import workbench_settings


def may_patch(caller: Caller) -> None:
    _require(caller, "allow_patch")


def may_run(caller: Caller) -> None:
    _require(caller, "allow_exec")
    if not any(root.allows_commands for root in PathAccess(caller).roots):
        raise closed_to_commands("No root of this client allows commands.")


def closed_to_commands(cause: str) -> BridgeError:
    remedy = f"The owner can allow them in a folder with `{program.NAME} setup PATH --access work`."
    return BridgeError("command_not_allowed", cause, remedy, status=403)


def may_download(caller: Caller) -> None:
    _require(caller, "allow_save")


def _require(earlier: Caller, key: str) -> None:
    """Work in progress asks again, so this looks at the client as it is now."""
    caller = access.caller_now(earlier, Group.WORKBENCH)
    access.require_writing(caller)
    if not getattr(workbench_settings(), key):
        raise access.switched_off(key)
    path_access = PathAccess(caller)
    path_access.require_roots()
    if all(root.read_only for root in path_access.roots):
        raise BridgeError(
            "read_only",
            "Every root of this client is read-only.",
            f"`{program.NAME} root add PATH` makes one writable.",
            status=403,
        )
