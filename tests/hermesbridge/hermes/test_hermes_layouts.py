"""`doctor` finds Hermes's version in each way that it is installed. The layouts are rebuilt from their descriptions."""

from contextlib import closing
from hashlib import sha256

import pytest

from hermesbridge import config
from hermesbridge.hermes import installation
from tests.support.files import put
from tests.support.loopback import Handler, Server

STAMP = {"commit": "abc", "baseVersion": "0.22.2"}


def command(path, text="#!/bin/sh\nexit 1\n"):
    put(path, text).chmod(0o755)
    return path


def environment(prefix, packages=("mcp", "aiohttp"), inside="lib/python3.14/site-packages"):
    for name in ("hermes-agent", *packages):
        put(prefix / inside / f"{name.replace('-', '_')}-0.dist-info/METADATA", f"Name: {name}\nVersion: 0.0.0\n")
    return prefix


def checkout(owner, **packages):
    code = put(owner.hermes / "hermes-agent" / "install-stamp.json", STAMP).parent
    state = owner.hermes / "installs" / sha256(bytes(code.resolve())).hexdigest()[:16]
    live = environment(state / "environments" / "1" / "venv", **packages)
    put(state / "facts.json", {"packages": {"venv": {"environment": str(live)}}})
    return code


def script(owner, **packages):
    code = checkout(owner, **packages)
    command(owner.user / ".local/bin/hermes", f'#!/bin/sh\nexec "{code}/.hermes/bin/hermes" "$@"\n')
    return code


def script_on_windows(owner):
    command(owner.hermes / "bin" / "hermes", b"MZ\x90\x00\xff")
    return checkout(owner, inside="Lib/site-packages")


def desktop(owner):
    payload = put(owner.folder / "Hermes.app/payload/manifest.json", {"repo": "code", "venv": "venv"}).parent
    environment(payload / "venv")
    (owner.user / ".local/bin").mkdir(parents=True)
    (owner.user / ".local/bin/hermes").symlink_to(command(payload / "bin" / "hermes"))
    return put(payload / "code" / "install-stamp.json", STAMP).parent


def inside_docker(owner):
    code = put(owner.folder / "opt/hermes/install-stamp.json", STAMP).parent
    config.change({"hermes_bin": str(command(environment(code / ".venv") / "bin" / "hermes"))})
    return code


def nix(owner):
    root = put(owner.folder / "store/hermes/share/install-stamp.json", STAMP).parent
    command(owner.user / ".local/bin/hermes", f"#!/bin/sh\nexport HERMES_INSTALL_ROOT='{root}'\nexit 1\n")
    return root


def anything_else(owner):
    said = f"Hermes Agent v0.22.2 (2026.9.24)\nInstall directory: {owner.folder}\nPython: 3.14"
    command(owner.user / ".local/bin/hermes", f"#!/bin/sh\necho '{said}'\n")
    return owner.folder


@pytest.fixture(autouse=True)
def _no_other_hermes(owner, monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize("install", [script, script_on_windows, desktop, inside_docker, nix, anything_else])
def test_the_version_and_the_code_are_found(owner, install):
    code = install(owner)
    finding = owner.doctor("hermes")["hermes"]
    assert (finding.status, "is Hermes 0.22.2," in finding.detail, installation.find().code) == ("ok", True, code)


def test_the_remedies_are_the_makers_own_commands(owner):
    assert "install.sh | bash" in owner.doctor("hermes")["hermes"].fix
    script(owner, packages=["mcp"])
    finding = owner.doctor("hermes")["hermes"]
    assert ("lacks aiohttp" in finding.detail, "hermes pm" in finding.fix, "pip" in finding.fix) == (True, True, False)


def test_a_hermes_in_a_container_is_known_by_its_gateway(owner):
    class Health(Handler):
        def do_GET(self):
            self.send_json(200, {"version": "0.22.2"})

    with closing(Server(Health)) as gateway:
        gateway.start()
        config.change({"hermes_api_url": f"http://127.0.0.1:{gateway.server_port}", "hermes_api_key": "k" * 32})
        finding = owner.doctor("hermes")["hermes"]
    assert (finding.status, "Hermes 0.22.2 answers" in finding.detail) == ("ok", True)
