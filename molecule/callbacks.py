"""Where a reply may go. It carries the secret, so this is checked when a message comes, and again at each attempt."""

from contextlib import suppress

from a2a.models import delegation_settings
from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import network
from hermesbridge.models import bridge_settings
from hermesbridge.storage import data_folder
from molecule import wire
from molecule.models import MoleculeSettings, molecule_settings


class CallbackPolicy:
    """The rule as it stands now. Making one reads files; using it does not."""

    def __init__(self) -> None:
        self.settings = settings = molecule_settings()
        self._hosts = {host.lower() for host in lines(settings.molecule_callback_hosts)}
        self._hosts.add(network.host_of(settings.molecule_callback_url) or "")
        self._own_ports = _own_ports(settings)
        self._tunnel_host = bridge_settings().tunnel_host

    def approve(self, named_url: str) -> str:
        """Give the address to call: the named one, or else the default."""
        url = named_url or self.settings.molecule_callback_url
        if not url:
            raise BridgeError(
                "no_callback",
                "A reply would have nowhere to go.",
                "Send a callback_url, or have molecule_callback_url set.",
            )
        target, field = wire.destination(url), "callback_url" if named_url else "molecule_callback_url"
        if target is None:
            problem = "must be a plain HTTP or HTTPS address, with no user name or password"
        elif target.port in self._own_ports or target.host == self._tunnel_host:
            problem = "names a port of the bridge or of Hermes, where a reply would loop"
        elif not (network.is_loopback(target.host) or target.host in self._hosts):
            problem = f"names {target.host}, which may not receive replies"
        else:
            return url
        raise BridgeError(
            "callback_refused",
            f"{field} {problem}.",
            "Name the runtime's own port on loopback, on the host of molecule_callback_url, or on a host in "
            "molecule_callback_hosts.",
        )


def _own_ports(settings: MoleculeSettings) -> set[int]:
    # They are refused on every host, since any name may lead back to this machine.
    urls = [bridge_settings().hermes_api_url, delegation_settings().hermes_a2a_url]
    with suppress(BridgeError):
        urls.append(hermes.gateway().url)
    if server := data_folder.running_server():
        urls.append(server.url)
    found = {target.port for target in map(wire.destination, urls) if target}
    return found | {settings.molecule_port, bridge_settings().port, hermes.DEFAULT_API_PORT}
