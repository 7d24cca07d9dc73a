"""Whether a client's worker may run."""

import os

from a2a import grants
from a2a.ledger.states import ACTIVE
from a2a.models import Task, Worker, delegation_settings
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access
from hermesbridge.lib import program
from hermesbridge.models import Group
from tools.access.paths import PathAccess


def require_workers(caller: Caller) -> None:
    access.require_writing(caller)
    if not delegation_settings().agents_enabled:
        raise access.switched_off("agents_enabled")


def default_folder(caller: Caller) -> str:
    folder = PathAccess(caller).default_folder()
    _require_writable(caller, folder)
    if not os.path.isdir(folder):
        raise BridgeError(
            "not_found", f"The default folder {folder} is gone.", "Ask the owner to restore it.", status=404
        )
    return folder


def require(worker: Worker) -> None:
    """Refuse a worker that may not run now. The worker must have been loaded with its conversation."""
    caller = access.client_now(worker.conversation.client_id, Group.WORKERS)
    require_workers(caller)
    _require_writable(caller, worker.folder)


def objection(worker: Worker) -> BridgeError | None:
    try:
        require(worker)
    except BridgeError as error:
        return error
    return None


def objection_to_run(task: Task) -> str:
    worker = getattr(task.conversation, "worker", None)
    why = objection(worker) if worker and task.state in ACTIVE else None
    return why.message if why else ""


def _require_writable(caller: Caller, folder: str) -> None:
    grants.require_roots(caller)
    if not PathAccess(caller).locate(folder).writable:
        raise BridgeError(
            "read_only",
            f"Workers run in {folder}, which is read-only.",
            f"The owner can make it writable with `{program.NAME} root add PATH`.",
            status=403,
        )
