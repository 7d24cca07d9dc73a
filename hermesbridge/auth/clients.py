"""The clients that may call the bridge, and the `Caller` that stands for one during a call."""

import threading
from argparse import ArgumentParser
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from django.db import transaction

from hermesbridge import config, hooks
from hermesbridge.auth.tokens import digest, new_token, store
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from hermesbridge.models import Client, Group, OAuthGrant
from hermesbridge.storage import config_cache, data_folder


@dataclass(frozen=True)
class TaskScope:
    id: str
    title: str
    project: str
    group: Group
    """The client must still have this group, by which it began the task. It need not have the workbench."""
    attachments: str = ""
    """The real path of the folder with the task's attachments, which the task may read."""
    is_stranger: bool = False
    """Then the task has only the roots that are listed for its client, and cannot make the owner be asked."""
    ended: threading.Event = field(default_factory=threading.Event, compare=False)


@dataclass(frozen=True)
class Caller:
    """A client as it is right now, safe to use on any thread."""

    id: int
    name: str
    groups: frozenset[Group]
    read_only: bool
    remote: bool
    soft_errors: bool
    token_hash: str = field(default="", repr=False)
    tunnelled: bool = False
    """This call came through the tunnel."""
    cwd: str = ""
    """The folder in which the client's relay started, if it follows that. It grants nothing."""
    grant_id: int | None = None
    """The OAuth grant that let this call in, if the client's own token did not."""
    rate_limit: int = 0
    """The most calls a minute, or 0 for no limit."""
    task: TaskScope | None = None
    """The task of this client's for which Hermes makes the call, if it does."""

    @property
    def task_id(self) -> str:
        return self.task.id if self.task else ""


@dataclass(frozen=True)
class ClientOption:
    """An app's own flags for `client add` and `client set`."""

    add_arguments: Callable[[ArgumentParser], object]
    """Every flag defaults to None, and a switch is a `BooleanOptionalAction`, which has a `--no-…` form."""
    apply: Callable[[Client, Mapping[str, Any]], None]
    """Changes only what is named. A flag that is absent or None is not named."""
    drop_extra_rights: Callable[[Client], object] = lambda _client: None
    """Takes away what `client add` does not give back to a revoked client unless it is named again."""
    add_to_connect: Callable[[ArgumentParser], object] = lambda _parser: None
    """Adds those of the flags that `connect` takes too."""


def as_caller(c: Client) -> Caller:
    terms = (frozenset(c.groups), c.read_only, c.remote, c.soft_errors)
    return Caller(c.pk, c.name, *terms, c.token_hash, rate_limit=c.calls_a_minute)


@config_cache.cached
def _by_token_hash() -> dict[str, Caller]:
    return {client.token_hash: as_caller(client) for client in Client.objects.filter(revoked=False)}


@config_cache.cached
def active() -> dict[int, Caller]:
    """Give the clients that are not revoked, by id."""
    return {caller.id: caller for caller in _by_token_hash().values()}


def authenticate(token: str) -> Caller | None:
    return _by_token_hash().get(digest(token))


def parse_groups(text: str) -> list[Group]:
    try:
        return [Group(word.strip().lower()) for word in text.split(",") if word.strip()]
    except ValueError:
        raise BridgeError(
            "unknown_group", f"{clip(text, 80)!r} names an unknown group.", f"Choose from {', '.join(Group)}."
        ) from None


def find(name: str) -> Client | None:
    return Client.objects.filter(name__iexact=encodable(name)).first()


def unrevoked(name: str) -> Client | None:
    client = find(name)
    if client is None or client.revoked:
        return None
    return client


def named(name: str) -> Client:
    if client := find(name):
        return client
    raise BridgeError(
        "client_not_found", f"There is no client {clip(name, 80)!r}.", f"`{program.NAME} client list` shows them."
    )


@transaction.atomic
def add(name: str, groups: Collection[Group] | None = None, *, token: str = "", **flags: Any) -> Client:
    """Make a client, or let a revoked one in again. `flags` are those of `client add`.

    A revoked client keeps its groups and limits unless others are named, and loses the extra rights that are not.
    """
    client = find(name) or Client(name=encodable(name))
    if client.pk and not client.revoked:
        raise BridgeError(
            "client_exists",
            f"Client {client.name} exists already.",
            f"Change it with `{program.NAME} client set {client.name}`, or choose another name.",
            status=409,
        )
    if client.revoked:
        client.revoked = client.remote = client.ask_in_client = False
        for option in hooks.client_options:
            option.drop_extra_rights(client)
    token = token or new_token()
    client.token_hash = digest(token)
    _set_terms(client, groups, flags)
    store(client, token)
    return client


@transaction.atomic
def change(client: Client, groups: Collection[Group] | None = None, **flags: Any) -> None:
    """Change only the terms that are named. `flags` are those of `client set`."""
    client.refresh_from_db()  # So that saving it cannot take back a revocation that came in between.
    _set_terms(client, groups, flags)


def _set_terms(client: Client, groups: Collection[Group] | None, flags: Mapping[str, Any]) -> None:
    if groups is not None:
        client.set_groups(groups)
    for flag in ("read_only", "remote", "soft_errors", "ask_in_client", "rate_limit"):
        if flags.get(flag) is not None:
            setattr(client, flag, flags[flag])
    config.validate(client)
    client.save()
    for option in hooks.client_options:
        option.apply(client, flags)


def give_token(client: Client) -> None:
    """Save the client with a new token, whose file is written only if the transaction commits."""
    token = new_token()
    client.token_hash, client.revoked = digest(token), False
    client.save()
    transaction.on_commit(partial(store, client, token))


@transaction.atomic
def rotate(client: Client) -> list[OAuthGrant]:
    """End every way in as this client, and give it a new token. A revoked one is let in again on its old terms.

    It gives the grants of the apps that are thereby signed out.
    """
    ended = list(client.oauth_grants.select_related("app"))
    for grant in ended:
        grant.end("Its client was given a new token.")
    give_token(client)
    return ended


@transaction.atomic
def revoke(client: Client) -> None:
    Client.objects.filter(pk=client.pk, revoked=False).update(revoked=True)
    client.oauth_grants.all().delete()  # So that letting the client in again brings back no app.
    transaction.on_commit(partial(data_folder.token_file(client.name).unlink, missing_ok=True))


def caller_in(scope: Mapping[str, Any]) -> Caller:
    """Give the client that the guard let in. A worker's calls count as those of a client with no groups."""
    caller: Caller = scope["caller"]
    return replace(caller, groups=frozenset()) if scope["from_worker"] else caller
