"""Taking the place of the ChatBridge plugin, with the limits that it had."""

from contextlib import suppress
from typing import Any

from hermesbridge import hermes
from hermesbridge.connect import earlier, entries, old_addons
from hermesbridge.connect.plan import Plan, Step, steps
from hermesbridge.formats.trees import FormatError
from hermesbridge.importing import nodes
from hermesbridge.lib.nested import dig
from hermesbridge.models import Client
from tools.models import RootAccess, RootGrant

_ALSO_WRITE = ("edit", "write_file", "undo_patch")


def _suggest_import(plan: Plan) -> None:
    plan.suggest_import(hermes.home() / "chatbridge.yaml", "ChatBridge's settings and token")


def _keep_writing_excluded(plan: Plan) -> None:
    """ChatBridge edited only by `apply_patch`, so whoever excluded that meant the newer ways to edit too."""
    excluded = dig(plan.filters, "tools", "exclude")
    excluded = [excluded] if isinstance(excluded, str) else excluded
    if isinstance(excluded, list) and "apply_patch" in excluded:
        more = [name for name in _ALSO_WRITE if name not in excluded]
        plan.filters["tools"] = plan.filters["tools"] | {"exclude": [*excluded, *more]}


def _has_the_old_token(entry: Any) -> bool:
    with suppress(OSError, FormatError):
        token = nodes.decode((hermes.home() / "chatbridge.token").read_bytes()).strip()
        return bool(token) and entries.secret_in_url(entry) == token
    return False


@earlier.limits.add
def _pass_roots(old: Client, new: Client) -> None:
    if access := RootAccess.objects.filter(client=old).first():
        RootAccess.objects.filter(client=new).delete()
        rows: list[RootAccess | RootGrant] = [access, *RootGrant.objects.filter(client=old)]
        for row in rows:
            row.pk, row.client = None, new
            row.save(force_insert=True)


old_addons.known.add(old_addons.OldAddOn(lambda names, _plugin: "chatbridge" in names, is_entry=_has_the_old_token))
steps.add(Step("hermes", _suggest_import))
steps.add(Step("hermes", _keep_writing_excluded))
