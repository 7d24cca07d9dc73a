"""The workbench's rights, which a restored data folder must not bring back once they have ended."""

from collections.abc import Iterator
from functools import partial

from hermesbridge.auth import restoring
from hermesbridge.models import Client
from hermesbridge.storage.rights import Right
from tools.access import roots
from tools.models import Root, RootAccess, RootGrant, Rule

_RULE_TERMS = (
    *("command", "exact", "shell", "root__resolved", "sandbox", "network"),
    *("read_protected", "git_config", "read_folders", "write_folders"),
)


@restoring.sources.add
def of_roots() -> Iterator[Right]:
    for root in Root.objects.all():
        row = Root.objects.filter(pk=root.pk)
        if root.enabled:
            yield Right(("root", root.resolved), partial(row.update, enabled=False), f"Root {root} is turned off.")
        if not root.read_only:
            loss = f"Root {root} is read-only."
            yield Right(("writable", root.resolved), partial(row.update, read_only=True), loss)
        if not root.no_commands:
            loss = f"Root {root} is closed to commands."
            yield Right(("commands", root.resolved), partial(row.update, no_commands=True), loss)


@restoring.sources.add
def of_clients() -> Iterator[Right]:
    every = list(Root.objects.all())
    for client in Client.objects.all():
        if _has_all_roots(client):
            loss = f"Client {client} has only its listed roots."
            yield Right(("all roots", client.name), partial(roots.grant, client, every), loss)
        if _has_all_roots(client):
            # They are noted so that a backup in which the client has a list keeps that list.
            yield from (Right(("has root", client.name, root.resolved), lambda: None, "") for root in every)
        else:
            for grant in RootGrant.objects.filter(client=client).select_related("root"):
                loss = f"Client {client} no longer has {grant.root}."
                yield Right(("has root", client.name, grant.root.resolved), grant.delete, loss)


@restoring.sources.add
def of_rules() -> Iterator[Right]:
    for pk, *terms in Rule.objects.filter(ask=False).values_list("pk", *_RULE_TERMS):
        ask = partial(Rule.objects.filter(pk=pk).update, ask=True)
        yield Right(("rule", *terms), ask, f"The rule `{terms[0]}` asks each time.")


def _has_all_roots(client: Client) -> bool:
    return not RootAccess.objects.filter(client=client, all_roots=False).exists()
