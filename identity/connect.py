"""Identity's part of `connect hermes`: the plugin in every profile, and its client."""

from pathlib import Path

from hermesbridge import hermes
from hermesbridge.auth import clients, tokens
from hermesbridge.connect import addons, original_file
from hermesbridge.connect.plan import ConnectStep, Plan
from hermesbridge.hermes.installation import Plugin
from hermesbridge.hermes_plugin import shared_folder
from hermesbridge.models import Group
from identity import installation, snapshot
from identity.installation import CLIENT, PLUGIN


def _prepare(plan: Plan) -> None:
    for profile_home in hermes.profiles().values():
        folder, files = installation.folder(profile_home), installation.files()
        plan.install(folder, files)
        plan.uninstall(folder, sorted(_installed_in(folder) - files.keys()))
        plan.add(profile_home / "config.yaml", ("plugins", "enabled"), PLUGIN)
        plan.remove(profile_home / "config.yaml", ("plugins", "disabled"), PLUGIN)
        if remedy := installation.isolation_remedy(profile_home):
            plan.note(f"With plugins.isolation at host, the plugin cannot set anyone's peer. {remedy}")
    plan.install(snapshot.path().parent, {shared_folder.LINK: installation.link()})
    plan.leftovers += [path for path in (snapshot.path(), snapshot.path(shared_folder.REPORTS)) if not path.exists()]
    plan.clients.append(CLIENT)
    plan.note(f"The plugin's own client, {CLIENT}, gets identity only. Connect again after you add a Hermes profile.")
    plan.afterwards(_admit)
    plan.afterwards(snapshot.publish)


def _installed_in(folder: Path) -> set[str]:
    """Name the files that `connect` has put in a folder, in any version. Any others there are the owner's."""
    recorded = map(Path, original_file.load_record().files)
    return {file.name for file in recorded if file.parent == folder.resolve()}


def _admit() -> None:
    client = clients.unrevoked(CLIENT)
    if client is None:
        clients.add(CLIENT, [Group.IDENTITY])
    elif not installation.client_works():
        client.remote = False
        client.set_groups([Group.IDENTITY])
        tokens.issue_token(client)


def _is_old_plugin(names: set[str], plugin: Plugin | None) -> bool:
    sources = filter(Path.is_file, plugin.folder.glob("*.py") if plugin else ())
    if any(b"identity-config.json" in file.read_bytes() for file in sources):
        return True
    # An unrelated plugin, which edits SOUL.md through tools, is called `identity` too.
    if plugin and plugin.manifest.get("provides_tools"):
        return False
    return "identity" in names


OLD_ADDON = addons.OldAddOn(_is_old_plugin)


STEPS = [
    ConnectStep("hermes", _prepare),
]
