"""`doctor`: the plugin in each profile, and what it reads."""

from collections.abc import Iterator

from hermesbridge import hermes
from hermesbridge.checks import doctor
from hermesbridge.lib import program
from identity import installation, lookup, snapshot
from identity.installation import CLIENT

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
        if fault := installation.fault_in(profile_home):
            fix = installation.isolation_remedy(profile_home) or _CONNECT
            yield doctor.fail(f"The plugin {fault} in profile {name}.", fix, name=name)
        else:
            yield doctor.ok(f"The plugin is installed and enabled in profile {name}.", name=name)


@doctor.check("identity")
def what_the_plugin_reads() -> Iterator[doctor.Finding]:
    if not installation.folder(hermes.root_home()).exists():
        return
    if not installation.points_here():
        yield doctor.fail("The plugin does not point to this installation and data folder.", _CONNECT)
    elif not snapshot.holds(lookup.load()):
        fix = f"Make its folder writable, then run `{program.NAME} connect hermes` or start the bridge."
        yield doctor.fail(f"The snapshot {snapshot.path()} is missing, broken or out of date.", fix)
    elif not installation.client_works():
        yield doctor.warn(f"Client {CLIENT} is revoked or changed, so /identity may not work.", _CONNECT)
    else:
        yield doctor.ok("The snapshot is up to date, and the plugin's token is good for identity only.")
