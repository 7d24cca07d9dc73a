"""The rights that a restored data folder must not bring back once they have ended. An app adds its own from `reach`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from django.contrib.auth.models import User
from django.contrib.sessions.models import Session

from hermesbridge.auth import clients
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.models import AuditRecord, Client, OAuthGrant
from hermesbridge.models.oauth import OAuthRefreshToken
from hermesbridge.registry import Registry
from hermesbridge.storage import rights
from hermesbridge.storage.rights import Right

EVENT = "restore"
"""The `tool` of the audit records that say what a restore withdrew."""

sources: Registry[Callable[[], Iterable[Right]]] = Registry("reach")


def note() -> None:
    rights.note(_every_right())


def withdraw_ended() -> None:
    """End every sign-in to the admin, whose state the note does not follow, and each right that has ended."""
    Session.objects.all().delete()
    losses = rights.withdraw_ended(_every_right())
    if User.objects.exclude(password__startswith="!").update(password="!"):
        losses.append(f"The admin's passwords are removed. `{program.NAME} login` needs none.")
    for loss in losses:
        AuditRecord.objects.create(tool=EVENT, subject=clip(loss, 1000), outcome=AuditRecord.OK, duration_ms=0)


def _every_right() -> Iterator[Right]:
    """Read each only when its turn comes, since withdrawing one can change the next."""
    for source in sources:
        yield from source()


@sources.add
def of_clients() -> Iterator[Right]:
    for client in Client.objects.all():
        if not client.revoked:
            loss = f"Client {client} is revoked. `{program.NAME} client add {client}` lets it in again."
            yield Right(("client", client.name), partial(clients.revoke, client), loss, is_way_in=True)
            client.refresh_from_db()  # It may just have been revoked.
        if not client.revoked:
            loss = f"Client {client} has a new token. `{program.NAME} client url {client}` prints its URL."
            yield Right(("token", client.token_hash), partial(clients.rotate, client), loss)
        row = Client.objects.filter(pk=client.pk)
        for field in (*map(str, client.groups), "remote", "ask_in_client"):
            if getattr(client, field):
                loss = f"Client {client} no longer has {field}."
                yield Right((field, client.name), partial(row.update, **{field: False}), loss)
        if not client.read_only:
            yield Right(("writing", client.name), partial(row.update, read_only=True), f"Client {client} is read-only.")


@sources.add
def of_apps() -> Iterator[Right]:
    """A grant counts with its current refresh tokens, since the app no longer has any earlier one."""
    for grant in OAuthGrant.objects.select_related("app", "client"):
        current = OAuthRefreshToken.objects.filter(grant=grant, revoked=None).order_by("pk")
        key = ("oauth", grant.pk, *current.values_list("token_checksum", flat=True))
        end = partial(grant.end, "The data folder was restored.")
        yield Right(key, end, f"{grant} must sign in again.", is_way_in=True)
