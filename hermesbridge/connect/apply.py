"""Making a plan for a target, and carrying it out."""

import os
import stat
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from django.db import transaction

from hermesbridge import hermes, hooks
from hermesbridge.auth import clients, tokens
from hermesbridge.connect import addons, entries, original_file, record
from hermesbridge.connect.plan import FileDraft, Plan, read
from hermesbridge.connect.record import FileEdit, Record, Registration
from hermesbridge.connect.targets import Target
from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import write_atomically
from hermesbridge.models import Group
from hermesbridge.storage import data_folder

_RECORDED = (
    *("PATH", "DBUS_SESSION_BUS_ADDRESS", "HERMES_KANBAN_HOME"),
    *("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"),
)


def prepare(target: Target, flags: Mapping[str, Any] | None = None) -> Plan:
    """Work out what connecting would change. `flags` are the options of `connect`; one that is absent is off."""
    plan = Plan(target, defaultdict(bool, flags or {}))
    addons.take_over(plan)
    for step in hooks.connect_steps:
        if step.target == target.name:
            step.prepare(plan)
    entries.add(plan)
    plan.groups = _groups(plan)
    if (client := clients.find(target.name)) and client.revoked:
        plan.note(f"Client {client} had been revoked. It gets a new token, and keeps the limits that it had.")
    return plan


def _groups(plan: Plan) -> list[Group]:
    """Choose those asked for; else those that the client has, so that connecting widens nothing; else the usual."""
    target = plan.target
    if isinstance(allow := plan.flags["allow"], str):
        return _asked_groups(target, allow)
    client = clients.find(target.name) or plan.replaced
    usual = client.groups if client else clients.parse_groups(target.groups)
    # The bridge cannot start a worker in a container.
    withheld = {Group.DELEGATE if target.name == "hermes" else None, Group.WORKERS if plan.flags["http"] else None}
    return [group for group in usual if group not in withheld]


def _asked_groups(target: Target, allow: str) -> list[Group]:
    groups = clients.parse_groups(allow)
    if not groups:
        raise BridgeError("unknown_group", "--allow names no group.", f"Choose from {', '.join(Group)}.")
    if target.name == "hermes" and Group.DELEGATE in groups:
        raise BridgeError(
            "delegate_loop",
            "Hermes is never given delegate: it could call itself in a loop.",
            "Leave it out of --allow.",
        )
    return groups


def carry_out(plan: Plan) -> None:
    """Write all of the plan, or none of it.

    The record is saved first, so that `rollback` also undoes a run that was cut short.
    """
    before = original_file.load_record()
    after = before.model_copy(deep=True)
    drafts = {path: draft for path, draft in plan.drafts.items() if draft.data != draft.original}
    for path, draft in drafts.items():
        _note_edit(after, path, draft)
    after.clients = sorted({*after.clients, *plan.clients})
    after.leftovers = sorted({*after.leftovers, *map(str, plan.leftovers)})
    written: list[Path] = []
    try:
        with transaction.atomic():
            _note_registration(after, plan.target, made_client=_admit(plan))
            give_rights(plan)
            record.save(after)
            for path, draft in drafts.items():
                replace(path, draft.original, draft.data)
                written.append(path)
    except (OSError, BridgeError):
        for path in written:
            replace(path, drafts[path].data, drafts[path].original)
        remove_empty(set(after.folders) - set(before.folders))
        record.save(before)
        raise
    _record_environment(plan.target)
    for action in plan.actions:
        action()


def give_rights(plan: Plan) -> None:
    """Apply to the target's client the flags that `connect` shares with `client add`."""
    client = clients.named(plan.target.name)
    for option in hooks.client_options:
        option.apply(client, plan.flags)


def replace(path: Path, expected: bytes | None, data: bytes | None) -> None:
    """Write or remove a file, keeping its mode, unless another program has changed it since it was read."""
    if read(path) != expected:
        raise BridgeError(
            "config_changed", f"{path} changed just now.", "Close the program that uses it, and try again."
        )
    if data is None:
        return path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return write_atomically(path, data, 0o600 if expected is None else stat.S_IMODE(path.stat().st_mode))
    except OSError as error:
        raise BridgeError(
            "unwritable_config",
            f"{path} cannot be written: {error.strerror}.",
            "Make its folder writable, and try again.",
        ) from None


def remove_empty(folders: Collection[str]) -> None:
    for folder in map(Path, sorted(folders, reverse=True)):
        if folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
            folder.rmdir()


def _note_edit(into: Record, path: Path, draft: FileDraft) -> None:
    noted, base = into.files.get(str(path)), draft.original
    if base is not None:
        record.back_up(path, base)
    if draft.data is None:
        into.files.pop(str(path), None)
        return
    if noted and not noted.changes and base is not None:
        # An installed file is the bridge's own, whatever happened to it since.
        base = original_file.reverted(noted.model_copy(update={"written": record.digest(base)}), base)
    elif noted:
        # Not the first backup: the owner may have changed the file since.
        base = original_file.reverted(noted, base)
    into.files[str(path)] = FileEdit(
        named=str(draft.named),
        backup=None if base is None else record.back_up(path, base),
        written=record.digest(draft.data),
        changes=[*(noted.changes if noted else []), *draft.changes],
    )
    into.folders = sorted({*into.folders, *(str(folder) for folder in path.parents if not folder.exists())})


def _note_registration(into: Record, target: Target, *, made_client: bool) -> None:
    place = (target.name, str(target.file()))
    made_client |= any(each.made_client for each in into.registrations if each.target == target.name)
    into.registrations = [each for each in into.registrations if (each.target, each.file) != place]
    into.registrations.append(Registration(target=target.name, file=str(target.file()), made_client=made_client))


def _admit(plan: Plan) -> bool:
    """Give the target's client its groups, and say whether it was shut out until now.

    One that exists keeps its other terms. It gets a new token only if it has none that works.
    """
    name = plan.target.name
    client = clients.find(name)
    if client is None:
        client = clients.add(name, plan.groups, token=plan.token, soft_errors=name == "hermes")
        if plan.replaced:
            addons.pass_limits(plan.replaced, client)
        return True
    was_revoked = client.revoked
    client.set_groups(plan.groups)
    client.soft_errors |= name == "hermes"
    client.save()
    try:
        tokens.token_of(client)
    except BridgeError:
        tokens.issue_token(client, plan.token)
    return was_revoked


def _record_environment(target: Target) -> None:
    """Keep what a server needs, since a desktop program starts its relay with almost no environment."""
    values = data_folder.recorded_environment() | {"HERMESBRIDGE_HOME": str(data_folder.path())}
    values |= {name: os.environ[name] for name in _RECORDED if name in os.environ}
    # Connecting another program from a shell without HERMES_HOME must not lose the Hermes that was connected.
    if target.name == "hermes" or os.environ.get("HERMES_HOME") or "HERMES_HOME" not in values:
        values["HERMES_HOME"] = str(hermes.home())
    data_folder.record_environment(values)
