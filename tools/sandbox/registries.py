"""The package registries that `setup --access work` lists in `sandbox_hosts`."""

import ipaddress
import re
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from tools.access.paths import writable_roots
from tools.fs import safe_open
from tools.models.settings import host_and_port
from tools.sandbox import home, hosts
from tools.sandbox.hosts import Host

PUBLIC = (
    *("pypi.org", "files.pythonhosted.org"),
    *("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"),
    *("index.crates.io", "static.crates.io"),
    *("proxy.golang.org", "sum.golang.org"),
    *("repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "plugins-artifacts.gradle.org"),
)
MAX_OWN = 20

_OF_THE_SYSTEM = ("/etc/pip.conf", "/etc/uv/uv.toml", "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc")
_URL = re.compile(r"https?://[\w.:\[\]-]+")
_IS_ABOUT_SOMETHING_ELSE = re.compile(r"\s*(init[-.]|homepage|publish)")


def entries() -> list[str]:
    """List the public ones and the owner's own, each as `sandbox_hosts` takes it."""
    own = [host for host in _in_the_owners_settings() if host.name not in PUBLIC][:MAX_OWN]
    private = [address for host in own for address in _private_addresses_of(host)]
    return list(dict.fromkeys([*PUBLIC, *map(str, [*own, *private])]))


def _in_the_owners_settings() -> list[Host]:
    texts = [*home.package_files(list(writable_roots())).values(), *home.package_variables().values()]
    texts += [home.public_settings(safe_open.read_start(path).decode(errors="replace")) for path in _OF_THE_SYSTEM]
    lines = (line for text in texts for line in text.splitlines() if not _IS_ABOUT_SOMETHING_ELSE.match(line))
    found = []
    for url in (urlsplit(url) for line in lines for url in _URL.findall(line)):
        if target := host_and_port(url.netloc):
            found.append(Host(target[0], target[1] or (443 if url.scheme == "https" else 80)))
    return list(dict.fromkeys(found))


def _private_addresses_of(host: Host) -> list[Host]:
    """A company's registry mostly has one, and a name alone does not open that."""
    with suppress(OSError, UnicodeError):
        addresses = {str(each[4][0]) for each in socket.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)}
        private = (each for each in sorted(addresses) if not hosts.is_public(each))
        return [Host(each, host.port) for each in private if not ipaddress.ip_address(each).is_link_local]
    return []
