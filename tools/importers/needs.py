"""Guessing from a rule's words what the sandbox will deny it."""

import ntpath
import re
from collections.abc import Sequence

_PACKAGE_WORK = "install i ci add update upgrade outdated audit publish fetch download sync lock dlx pip get mod"
_SERVING = "start dev serve runserver"
_NETWORK_ALWAYS = "curl wget gh glab ssh scp rsync ping npx bunx uvx mvn gradle gradlew aws az gcloud kubectl terraform"
_NETWORK_WITH = {
    "git": "clone fetch pull push ls-remote submodule",
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "pip", "pipx", "uv", "poetry", "go", "gem"), _PACKAGE_WORK),
    **dict.fromkeys(("cargo", "dotnet", "bundle", "composer", "flutter"), f"{_PACKAGE_WORK} build restore"),
}
_NO_SANDBOX = "docker docker-compose podman sudo doas systemctl launchctl apt apt-get dnf brew hermes open xdg-open"


def network(words: Sequence[str]) -> bool:
    name, rest = _program(words)
    if name in _NETWORK_WITH and not rest:
        return True
    return name in _NETWORK_ALWAYS.split() or bool(set(rest) & set(f"{_NETWORK_WITH.get(name, '')} {_SERVING}".split()))


def no_sandbox(words: Sequence[str]) -> bool:
    return _program(words)[0] in _NO_SANDBOX.split()


def _program(words: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Give a program's name without its folder, version or suffix. For `python -m pip`, it is pip."""
    if len(words) > 2 and words[1] == "-m":
        words = words[2:]
    return re.sub(r"(?<![\d.])[\d.]*(\.(exe|cmd|bat))?\Z", "", ntpath.basename(words[0]).lower()), words[1:]
