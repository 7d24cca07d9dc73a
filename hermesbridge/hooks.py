"""Every extension point: the lists by which an app adds to the core, without the core calling it by name.

Nothing is added by an import. Each app fills the lists with plain calls, in two functions:

- `ready` in its `apps.py` (the core's is in `appconfig.py`), which Django calls in every process of the bridge;
- `register` in its `startup.py`, for what only the server needs.

The apps take their turns in the order of `INSTALLED_APPS`, and each list is used in the order in which it was filled.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable
    from datetime import datetime
    from typing import Any

    from django.contrib.admin.options import InlineModelAdmin
    from ninja import Router

    from a2a.ledger.kinds import KindRules
    from hermesbridge.auth.clients import ClientOption
    from hermesbridge.auth.standing_rights import Right
    from hermesbridge.connect.addons import OldAddOn
    from hermesbridge.connect.plan import ConnectStep
    from hermesbridge.connect.setup import LevelGrant
    from hermesbridge.dashboard.menu import MenuLink
    from hermesbridge.dashboard.needs import NeedSource
    from hermesbridge.dashboard.panel import ChecklistItem, Panel, RemedyLink, Series
    from hermesbridge.doctor import Check
    from hermesbridge.gate.tools import Tool
    from hermesbridge.importer import Importer
    from hermesbridge.links import IdField, Ids
    from hermesbridge.models import AuditRecord, Client
    from hermesbridge.reach import Grants
    from hermesbridge.storage.clock import Deadline
    from hermesbridge.web.extra_ports import ExtraPort
    from hermesbridge.web.routes import RoutePolicy

# In every process: what clients may do

tools: list[Tool] = []
"""What the gate offers by MCP and REST."""

task_kinds: list[KindRules] = []
"""How the ledger treats each kind of task."""

id_fields: list[IdField] = []
"""The fields of replies that name a record, so that the audit trail can link to it."""

after_calls_recorded: list[Callable[[list[tuple[str, Ids]]], None]] = []
"""Each is told the tool and the links of new audit records that have any, in the transaction that writes them."""

client_reach: list[Callable[[Client], Grants | None]] = []
"""Each gives one kind of grant of a client that is not revoked, or None if it has none."""

bridge_reach: list[Callable[[], Grants | None]] = []
"""Each gives ways in that belong to no one client."""

rights: list[Callable[[], Iterable[Right]]] = []
"""Each gives rights that a restored data folder must not bring back once they have ended."""

protected_files: list[Callable[[], Iterable[str]]] = []
"""Each gives absolute paths that no client may write."""

writable_folders: list[Callable[[], Iterable[str]]] = []
"""Each gives the real paths of folders that clients may write in, where the bridge trusts no program."""

readable_folders: list[Callable[[], Iterable[str]]] = []
"""Each gives the real paths of folders that clients may read in, where no secret may be put."""

# In every process: the owner's commands

checks: list[Check] = []
"""What `doctor` runs. A check that names a setting is also shown where that setting is changed."""

conversation_checks: list[Check] = []
"""What `doctor --conversation-key` runs as well. Each is given the key."""

client_options: list[ClientOption] = []
"""Flags of `client add`, `client set` and `connect`."""

level_grants: list[LevelGrant] = []
"""What each of the levels of access in `setup` opens."""

connect_steps: list[ConnectStep] = []
"""What `connect` adds to its plan."""

old_addons: list[OldAddOn] = []
"""The add-ons that the bridge replaces, and that `connect` therefore turns off."""

client_limits: list[Callable[[Client, Client], None]] = []
"""Each copies limits from a client that `connect` replaces to the new client."""

hermes_profiles: list[Callable[[], Iterable[str]]] = []
"""Each names Hermes profiles that the bridge calls for no client. `connect` gives them keys."""

importers: list[Importer] = []
"""The kinds of file that `import_config` reads."""

# In every process: the data folder

after_undo_of_task: list[Callable[[str, list[dict[str, str]], bool], None]] = []
"""Each is told a task's id, the files that it leaves changed, and whether any of its work is undone."""

after_restore: list[Callable[[], None]] = []
"""Each closes records of unfinished work in a copy of a data folder, and touches nothing outside that folder."""

when_disk_is_full: list[Callable[[], None]] = []
"""Each removes what only a running server needs. They run only while no server does."""

# In the server: background work

startup_steps: list[Callable[[], None]] = []
"""Blocking steps that finish before the server listens, such as settling what a crash left."""

loops: list[Callable[[], Coroutine[Any, Any, None]]] = []
"""Coroutines that run for as long as the server does. One that fails is restarted, and shutdown cancels each."""

after_config_change: list[Callable[[], Coroutine[Any, Any, None]]] = []
"""Each runs at the start and whenever the configuration changes, as to end what is now forbidden."""

cleanups: list[Callable[[datetime], None]] = []
"""Blocking steps that delete finished records older than the given time. They run once an hour."""

deadlines: list[Deadline] = []
"""Stored times that are brought forward when the machine's clock is set back."""

# In the server: what it serves

routes: list[RoutePolicy] = []
"""The paths of the main port, and who may reach each. The first that holds a path decides."""

rest_routers: list[tuple[str, Router]] = []
"""REST routes, each with its prefix under `/api/v1/`."""

extra_ports: list[ExtraPort] = []
"""Further ports to listen on."""

# In the server: the admin

client_inlines: list[type[InlineModelAdmin[Any, Any]]] = []
"""Forms for grants, shown on a client's page. One that has a `column` adds that to the list of clients."""

panels: list[Panel] = []
"""The parts of the dashboard."""

needs: list[NeedSource] = []
"""Each gives one kind of thing for the dashboard's list of what needs the owner."""

menu_links: list[MenuLink] = []
"""Entries of the sidebar for pages that belong to no model."""

checklist: list[Callable[[], ChecklistItem]] = []
"""The first steps, which the dashboard shows until they are done."""

charts: list[Series] = []
"""Amounts that the dashboard draws by the hour."""

remedy_links: list[Callable[[AuditRecord], RemedyLink | None]] = []
"""Each may give a page on which the owner can allow what was refused."""

needs_hermes: list[Callable[[], bool]] = []
"""Each says whether something sends Hermes tasks even while delegation is off."""
