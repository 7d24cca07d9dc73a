"""`setup` takes a folder from nothing to working: one of three levels of access, and a connection to each program."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from django.db import transaction

from hermesbridge import hermes, hooks, reach
from hermesbridge.auth import clients
from hermesbridge.connect import addons, apply, record
from hermesbridge.connect.plan import Plan
from hermesbridge.connect.targets import TARGETS, Target
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.models import Client, Group
from hermesbridge.storage import data_folder


class AccessLevel(StrEnum):
    READ = "read"
    EDIT = "edit"
    WORK = "work"

    @property
    def meaning(self) -> str:
        return {
            AccessLevel.READ: "Read and search files.",
            AccessLevel.EDIT: "Also change files. Every change can be undone.",
            AccessLevel.WORK: "Also run commands: in a sandbox, or with your approval where this machine has none.",
        }[self]


@dataclass(frozen=True)
class LevelGrant:
    grant: Callable[[Path | None, AccessLevel | None], Iterable[str]]
    """Approves the folder and sets the switches, in the database alone. It gives sentences on what that shuts."""
    is_set_up: Callable[[], bool]


@transaction.atomic
def grant(folder: Path | None, level: AccessLevel | None) -> list[str]:
    """Open a folder at this level, and say what that shuts. With no level, the switches stay as they are."""
    return [sentence for part in hooks.level_grants for sentence in part.grant(folder, level)]


def too_wide(folder: Path) -> str:
    """Say why a folder is more than anyone should approve unasked, or give an empty string."""
    real, home = Path(os.path.realpath(folder)), Path(os.path.realpath(Path.home()))
    if real == real.parent:
        return f"{folder} is a whole disk, with every private file on it"
    is_anothers = real.parent in (Path("/home"), Path("/Users"), Path(home.anchor, "Users"))
    if home.is_relative_to(real) or is_anothers:
        return f"{folder} holds a whole home folder, with its mail, its browser's sign-ins and its start-up files"
    return ""


def is_first_time() -> bool:
    """Say whether the owner has yet to approve anything."""
    return not any(part.is_set_up() for part in hooks.level_grants)


@dataclass(frozen=True)
class Choices:
    folder: Path | None
    level: AccessLevel | None
    """With none, the switches stay as they are."""
    targets: Sequence[Target] = ()
    unconfined: bool = False
    """The tasks of these programs get all of Hermes's own rights."""


@dataclass
class SetupReport:
    opened: list[str] = field(default_factory=list)
    """What clients can reach that they could not before, in sentences."""
    shut: list[str] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why a program could not be connected. The others are connected all the same."""


def is_a_project(folder: Path) -> bool:
    """Say whether a folder may be approved without being named. The home and the bridge's own code may not."""
    real = folder.resolve()
    return not (Path.home().resolve().is_relative_to(real) or real.is_relative_to(program.CODE))


def was_shut_out(target: Target) -> bool:
    """Say whether the owner has revoked a connected program's client, as opposed to rolling its connection back."""
    client = clients.find(target.name)
    if client is None or not client.revoked:
        return False
    return any(each.target == target.name for each in record.load().registrations)


def preview(choices: Choices) -> SetupReport:
    """Work out what `carry_out` would do, and change nothing."""
    with transaction.atomic():
        outcome = _run(choices, for_real=False)
        transaction.set_rollback(True)
    return outcome


def carry_out(choices: Choices) -> SetupReport:
    """Grant the access, then connect each program."""
    with data_folder.lock("connect"):
        return _run(choices, for_real=True)


def _run(choices: Choices, *, for_real: bool) -> SetupReport:
    before = reach.measure()
    outcome = SetupReport(shut=grant(choices.folder, choices.level))
    # Hermes goes first, since the others may give it tasks only if it could be connected.
    for target in sorted(choices.targets, key=lambda each: each.name != "hermes"):
        try:
            plan = apply.prepare(target)
            _suit_to_hermes(plan, outcome.plans)
            _offer_unconfined(plan, is_taken=choices.unconfined)
            if for_real:
                apply.carry_out(plan)
            else:
                _pretend_to_admit(plan)
            outcome.plans.append(plan)
        except BridgeError as error:
            outcome.problems.append(f"{target.title} cannot be connected. {error.message}")
        except OSError as error:
            outcome.problems.append(f"{target.title} cannot be connected. {error.filename}: {error.strerror}.")
    outcome.opened = reach.growth(before)
    return outcome


def _pretend_to_admit(plan: Plan) -> None:
    """Store the client's terms but write no token, since no transaction takes a file back."""
    client = clients.find(plan.target.name) or Client(name=plan.target.name, token_hash=plan.target.name)
    client.revoked = False
    client.set_groups(plan.groups)
    client.save()
    if plan.replaced:
        addons.pass_limits(plan.replaced, client)
    apply.give_rights(plan)


def _suit_to_hermes(plan: Plan, done: list[Plan]) -> None:
    # A new client gets `delegate` only if there is a Hermes to take its tasks. An old one keeps its groups.
    name = plan.target.name
    with_hermes = any(each.target is TARGETS["hermes"] for each in done)
    if not clients.find(name):
        if not (with_hermes or _has_gateway()):
            plan.groups = [group for group in plan.groups if group is not Group.DELEGATE]
    elif with_hermes and Group.DELEGATE not in plan.groups:
        allowed = ",".join([*plan.groups, Group.DELEGATE])
        plan.note(f"`{program.NAME} connect {name} --allow {allowed}` lets {plan.target.title} give Hermes tasks.")


def _offer_unconfined(plan: Plan, *, is_taken: bool) -> None:
    if Group.DELEGATE in plan.groups and is_taken:
        plan.flags = defaultdict(bool, plan.flags, unconfined=True)
    elif Group.DELEGATE in plan.groups and (elsewhere := hermes.terminal_elsewhere()):
        plan.note(
            f"Hermes has a {elsewhere} terminal, but {plan.target.title}'s tasks work in your folders. To have them "
            f"use Hermes's own tools and rights, run `{program.NAME} client set {plan.target.name} --unconfined`."
        )


def _has_gateway() -> bool:
    try:
        hermes.gateway()
    except BridgeError:
        return False
    return True
