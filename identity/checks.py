"""`doctor`: the plugin in each profile, and what it reads."""

from collections.abc import Iterator
from pathlib import Path

from hermesbridge import doctor, hermes, program
from identity import installation, lookup, snapshot
from identity.hermes_plugin import shared
from identity.installation import CLIENT, PLUGIN

_CONNECT = f"Run `{program.NAME} connect hermes`, then restart Hermes's gateway."


@doctor.check("plugin")
def plugin() -> Iterator[doctor.Finding]:
    if not snapshot.link() and not any(installation.folder(each).exists() for each in hermes.profiles().values()):
        if lookup.load().peers:
            yield doctor.warn("Peers are set up, but Hermes does not have the plugin that uses them.", _CONNECT)
        else:
            yield doctor.ok("Identity is not in use.")
        return
    for name, profile_home in hermes.profiles().items():
        if fault := fault_in(profile_home):
            yield doctor.fail(f"The plugin {fault} in profile {name}.", _CONNECT, name=name)
        else:
            yield doctor.ok(f"The plugin is installed and enabled in profile {name}.", name=name)


def fault_in(profile_home: Path) -> str | None:
    folder = installation.folder(profile_home)
    if not (folder / "plugin.yaml").is_file():
        return "is not installed"
    if not _is_listed(profile_home, "enabled") or _is_listed(profile_home, "disabled"):
        return "is not enabled"
    if not all(_holds(folder / name, data) for name, data in installation.files().items()):
        return "differs from this version's"
    return None


def _is_listed(profile_home: Path, key: str) -> bool:
    listed = hermes.dig(hermes.config(profile_home), "plugins", key)
    return isinstance(listed, list) and PLUGIN in listed


def _holds(file: Path, data: bytes) -> bool:
    return file.is_file() and file.read_bytes() == data


@doctor.check("identity")
def what_the_plugin_reads() -> Iterator[doctor.Finding]:
    if not installation.folder(hermes.root_home()).exists():
        return
    if not _holds(snapshot.path(shared.LINK), installation.link()):
        yield doctor.fail("The plugin does not point to this installation and data folder.", _CONNECT)
    elif not snapshot.holds(lookup.load()):
        fix = f"Make its folder writable, then run `{program.NAME} connect hermes` or start the bridge."
        yield doctor.fail(f"The snapshot {snapshot.path()} is missing, broken or out of date.", fix)
    elif not installation.client_works():
        yield doctor.warn(f"Client {CLIENT} is revoked or changed, so /identity may not work.", _CONNECT)
    else:
        yield doctor.ok("The snapshot is up to date, and the plugin's token is good for identity only.")
