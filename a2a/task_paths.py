"""The folder and the files that a client names for a task, checked against what it may touch."""

import os
import re
from collections.abc import Sequence

from a2a import grants
from a2a.ledger import attachments
from a2a.ledger.attachments import Attachment
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Group
from tools.access.paths import PathAccess


def project_for_a_task(caller: Caller, given: str) -> str:
    if given.strip():
        grants.require_roots(caller)
    return project_folder(caller, given)


def default_project(caller: Caller) -> str:
    """Give the client's default folder, if its tasks can start there."""
    try:
        return project_for_a_task(caller, PathAccess(caller).default_folder())
    except BridgeError:
        return ""


def project_folder(caller: Caller, given: str) -> str:
    """Give the real path of a folder that exists inside the client's roots."""
    view = PathAccess(caller)
    remedy = f"The owner can approve a project with `{program.NAME} root add PATH`."
    if not given.strip():
        approved = clip(", ".join(root.path for root in view.roots), 1000) or "none"
        raise BridgeError(
            "project_path_required",
            f"Give project_path: the project's folder, inside an approved one ({approved}).",
            remedy,
        )
    real = view.locate(given).real
    if not os.path.isdir(real):
        raise BridgeError(
            "not_found",
            f"{clip(given, 300)} is not a folder that exists.",
            f"Correct project_path, and do not guess. {remedy}",
            status=404,
        )
    if real != encodable(real) or len(real.splitlines()) > 1:
        raise BridgeError("invalid_path", "That folder's name cannot be told to Hermes on one line.", "Rename it.")
    return real


def read_attachments(caller: Caller, paths: Sequence[str]) -> list[Attachment]:
    """Read files as they are now. A client needs for this all that it needs for `read`, and paths mean the same."""
    if not paths:
        return []
    access.require_group(caller, Group.WORKBENCH)
    attachments.require_fit(len(paths), 0)
    view, size = PathAccess(caller), 0
    found: list[Attachment] = []
    for number, given in enumerate(paths, 1):
        place = view.locate_to_read(given)
        try:
            with view.open_to_read(place.real) as file:
                data = file.read(attachments.MAX_BYTES - size + 1)
        except OSError as error:
            raise view.failure(place, given, error) from None
        size += len(data)
        attachments.require_fit(number, size)
        plain = re.sub(r"[^\w.-]", "_", os.path.basename(place.real))[-50:].rstrip(".")
        found.append(Attachment(f"{number}-{plain}", clip(place.real, 1000), data))
    return found
