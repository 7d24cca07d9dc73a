"""The entry that a program had for the bridge or an older tool. Its limits pass to the one that `connect` writes."""

import re
from collections.abc import Callable
from typing import Any

from hermesbridge import hermes
from hermesbridge.auth import clients, tokens
from hermesbridge.connect import entries, old_addons
from hermesbridge.connect.plan import Plan
from hermesbridge.lib.nested import dig
from hermesbridge.models import Client
from hermesbridge.registry import Registry

FILTERS = ("tools", "enabled_tools", "disabled_tools", "includeTools", "excludeTools")
"""The keys by which Hermes, Codex and Gemini CLI limit a server's tools."""

limits: Registry[Callable[[Client, Client], None]] = Registry("connect")
"""Each gives the second client an app's limits on the first."""


def take_over(plan: Plan) -> None:
    """Find the entry that the new one replaces, and put its limits in the plan.

    `hermes mcp add` lets its user choose the name, so in Hermes an entry of another name counts too, and is turned off.
    """
    target, file = plan.target, plan.target.file()
    servers = plan.get(file, (target.table,))
    if not isinstance(servers, dict):
        return
    own = servers.get(target.server)
    replaced = [own] if own and (target.name == "hermes" or entries.is_bridge(own) or client_of(own)) else []
    if target.name == "hermes" and not entries.is_bridge(own):
        for name, entry in servers.items():
            if name != target.server and dig(entry, "enabled") is not False and _leads_here(entry):
                plan.set(file, (target.table, name, "enabled"), False)
                plan.note(f"Server {name} led to the same tools. It is kept, turned off.")
                replaced.insert(len(replaced) if _leads_here(own) else 0, entry)
    if not replaced:
        return
    plan.filters = {key: limit for key in FILTERS if (limit := dig(replaced[0], key)) is not None}
    if plan.filters and not entries.is_bridge(own):
        plan.note("The earlier entry limited the tools, and the new one does the same.")
    if (client := client_of(replaced[0])) and not clients.find(target.name):
        plan.replaced = client
        plan.note(f"{target.title} has called the bridge as client {client}, whose limits its own client gets too.")


def _leads_here(entry: Any) -> bool:
    return bool(client_of(entry)) or any(old.is_entry(entry) for old in old_addons.known)


def client_of(entry: Any) -> Client | None:
    """Find the client that an entry calls the bridge as, however it was registered. It may be a revoked one."""
    if name := entries.relay_client(entries.command_in(entry)):
        return clients.find(name)
    header = str(dig(entry, "headers", "Authorization")).removeprefix("Bearer ")
    # `hermes mcp add --auth header` keeps the token in .env.
    if variable := re.fullmatch(r"\$\{(\w+)\}", header):
        header = hermes.dotenv().get(variable[1]) or ""
    held = [tokens.digest(token) for token in (entries.secret_in_url(entry), header)]
    return Client.objects.filter(token_hash__in=held).first()


def pass_limits(old: Client, new: Client) -> None:
    """Hold a new client to the limits of the one that it replaces."""
    new.read_only = old.read_only
    new.save()
    for copy in limits:
        copy(old, new)
