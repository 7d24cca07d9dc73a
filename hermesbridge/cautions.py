"""Why a value that is valid has no effect yet. The admin and the command line both ask here.

A value that can never work is refused by its model. One that depends on the machine or on another setting is saved
with a caution, since the profile, the folder or the other setting may come next. An app adds its own from its
`cautions` module.
"""

import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db import models

from hermesbridge import notifications
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.models import BridgeSettings, Client
from hermesbridge.registry import Registry

F = TypeVar("F", bound=Callable[[Any], str])


@dataclass(frozen=True)
class _Caution:
    model: type[models.Model]
    fields: tuple[str, ...]
    find: Callable[[Any], str]


_cautions: Registry[_Caution] = Registry("cautions")


def about(model: type[models.Model], *fields: str) -> Callable[[F], F]:
    """Register a function that gives a row's caution, or "". The first field is the one that it is shown beside."""

    def register(find: F) -> F:
        _cautions.add(_Caution(model, fields, find))
        return find

    return register


def of(row: models.Model, changed: Collection[str] | None = None) -> dict[str, str]:
    """Give a row's cautions by field: all of them, or those that concern the fields that have just changed."""
    found: dict[str, str] = {}
    for each in _cautions:
        concerned = isinstance(row, each.model) and (changed is None or set(changed) & set(each.fields))
        if concerned and (text := each.find(row)):
            found.setdefault(each.fields[0], text)
    return found


def behind_the_kill_switch(model: type[models.Model], field: str) -> None:
    """Register the caution for a switch that does nothing while the kill switch is on."""

    @about(model, field)
    def held_back(row: models.Model) -> str:
        if not (getattr(row, field) and BridgeSettings.load().read_only):
            return ""
        return (
            f"{field} does nothing while the kill switch is on. Turn that off on the dashboard, or with "
            f"`{program.NAME} config set read_only false`."
        )


@about(BridgeSettings, "hermes_bin")
def _missing_program(settings: BridgeSettings) -> str:
    path = os.path.expanduser(settings.hermes_bin)
    is_missing = os.path.dirname(path) and not shutil.which(path)
    return f"There is no program at {path}, so Hermes cannot be run. Correct it, or empty it." if is_missing else ""


@about(BridgeSettings, "notify_command")
def _unusable_command(settings: BridgeSettings) -> str:
    try:
        if settings.notify_command:
            notifications.command_words(settings.notify_command)
    except BridgeError as error:
        return error.message
    return ""


@about(Client, "remote")
def _no_tunnel(client: Client) -> str:
    if client.remote and not BridgeSettings.load().tunnel_host:
        return f"{client} can call only from this machine until tunnel_host is set."
    return ""
