"""Making a plan for a target, and carrying it out."""

import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db import transaction

from hermesbridge import hermes
from hermesbridge.auth import clients, tokens
from hermesbridge.connect import record, restore_file
from hermesbridge.connect.api_keys import warn_if_readable
from hermesbridge.connect.plan import Draft, Plan, read, steps
from hermesbridge.connect.record import FileEdit, Record, Registration
from hermesbridge.connect.targets import Target, is_bridge, token_in
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.files import write_atomically
from hermesbridge.models import Group
from hermesbridge.storage import data_folder

_RECORDED = ("PATH", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "HERMES_KANBAN_HOME")


def groups_for(target: Target, allow: str | None, *, by_url: bool = False) -> list[Group]:
    """Those asked for; else those that the client has, so that connecting again widens nothing; else the usual.

    By URL, a worker cannot be told from the Hermes that started it, so `workers` must be asked for.
    """
    if allow is None:
        client = clients.unrevoked(target.name)
        withheld = {Group.DELEGATE if target.name == "hermes" else None, Group.WORKERS if by_url else None}
        usual = client.groups if client else clients.parse_groups(target.groups)
        return [group for group in usual if group not in withheld]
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


def prepare(target: Target, flags: Mapping[str, Any]) -> Plan:
    plan = Plan(target, flags)
    if warning := clients.renewal_warning(target.name):
        plan.note(warning)
    for step in steps:
        if step.target == target.name:
            step.prepare(plan)
    earlier = plan.get(target.file(), target.keys)
    tuned = earlier if is_bridge(earlier) else {}
    by_url = flags.get("http") or (target.name == "hermes" and token_in(tuned) and not flags.get("stdio"))
    entry = _url_entry(plan, tuned) if by_url else _relay_entry(target, tuned)
    if tuned.get("enabled") is False:
        entry["enabled"] = True
    # What the owner added to the entry may be a secret.
    plan.set(target.file(), target.keys, entry, secret=bool(tuned or by_url))
    return plan


def _relay_entry(target: Target, tuned: dict[str, Any]) -> dict[str, Any]:
    command, *arguments = program.command("stdio", "--client", target.name)
    environment = _mapping(tuned.get("env")) | {"HERMESBRIDGE_HOME": str(data_folder.path())}
    kept = {key: value for key, value in tuned.items() if key not in ("url", "headers")}
    return kept | {"command": command, "args": arguments, "env": environment}


def _url_entry(plan: Plan, tuned: dict[str, Any]) -> dict[str, Any]:
    plan.token = tokens.new_token()
    if client := clients.unrevoked(plan.target.name):
        with suppress(BridgeError):
            plan.token = tokens.token_of(client)
    url = f"{tokens.local_url()}/mcp"
    plan.note(f"The bridge is registered at {url}.")
    warn_if_readable(plan, plan.target.file())
    headers = _mapping(tuned.get("headers")) | {"Authorization": f"Bearer {plan.token}"}
    kept = {key: value for key, value in tuned.items() if key not in ("command", "args", "env")}
    return kept | {"url": url, "headers": headers}


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def carry_out(plan: Plan, groups: Collection[Group]) -> None:
    """Write all of the plan, or none of it.

    The record is saved first, so that `rollback` also undoes a run that was cut short.
    """
    before = restore_file.load_record()
    after = before.model_copy(deep=True)
    drafts = {path: draft for path, draft in plan.drafts.items() if draft.data != draft.original}
    for path, draft in drafts.items():
        _note_edit(after, path, draft)
    after.clients = sorted({*after.clients, *plan.clients})
    after.leftovers = sorted({*after.leftovers, *map(str, plan.leftovers)})
    written: list[Path] = []
    try:
        with transaction.atomic():
            _note_registration(after, plan.target, made_client=_admit(plan.target, groups, plan.token))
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


def _note_edit(into: Record, path: Path, draft: Draft) -> None:
    earlier, base = into.files.get(str(path)), draft.original
    if base is not None:
        record.back_up(path, base)
    if earlier and not earlier.changes and base is not None:
        # An installed file is the bridge's own, whatever happened to it since.
        base = restore_file.reverted(earlier.model_copy(update={"written": record.digest(base)}), base)
    elif earlier:
        # Not the first backup: the owner may have changed the file since.
        base = restore_file.reverted(earlier, base)
    into.files[str(path)] = FileEdit(
        named=str(draft.named),
        backup=None if base is None else record.back_up(path, base),
        written=record.digest(draft.data or b""),
        changes=[*(earlier.changes if earlier else []), *draft.changes],
    )
    into.folders = sorted({*into.folders, *(str(folder) for folder in path.parents if not folder.exists())})


def _note_registration(into: Record, target: Target, *, made_client: bool) -> None:
    place = (target.name, str(target.file()))
    made_client |= any(each.made_client for each in into.registrations if each.target == target.name)
    into.registrations = [each for each in into.registrations if (each.target, each.file) != place]
    into.registrations.append(Registration(target=target.name, file=str(target.file()), made_client=made_client))


def _admit(target: Target, groups: Collection[Group], token: str) -> bool:
    """Whether the client is new. One that exists keeps its token and its other terms."""
    client = clients.unrevoked(target.name)
    if client is None:
        clients.add(target.name, groups, token=token, soft_errors=target.name == "hermes")
        return True
    client.set_groups(groups)
    client.soft_errors |= target.name == "hermes"
    client.save()
    try:
        tokens.token_of(client)
    except BridgeError:
        tokens.issue_token(client, token)
    return False


def _record_environment(target: Target) -> None:
    """A desktop program starts its relay with almost no environment, and the relay may have to start the server."""
    values = data_folder.recorded_environment() | {"HERMESBRIDGE_HOME": str(data_folder.path())}
    values |= {name: os.environ[name] for name in _RECORDED if name in os.environ}
    # Connecting another program from a shell without HERMES_HOME must not lose the Hermes that was connected.
    if target.name == "hermes" or os.environ.get("HERMES_HOME") or "HERMES_HOME" not in values:
        values["HERMES_HOME"] = str(hermes.home())
    data_folder.record_environment(values)
