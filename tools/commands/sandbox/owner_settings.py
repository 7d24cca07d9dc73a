"""A sandboxed command gets copies of the owner's settings for packages and for git, without their secrets."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress

from hermesbridge import safe_which
from tools.access import git_folders
from tools.commands.sandbox import policy, toolchains

_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".pip/pip.conf", ".config/pip/pip.conf"),
    *(".config/uv/uv.toml", ".config/pypoetry/config.toml", ".cargo/config.toml", ".config/go/env"),
    *(".tool-versions", ".config/mise/config.toml", ".cache/node/corepack/lastKnownGood.json"),
)
_VARIABLE = re.compile(
    r"PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|NO_INDEX|REQUIRE_VIRTUALENV|ONLY_BINARY)|UV_(DEFAULT_)?INDEX(_URL)?"
    r"|UV_EXTRA_INDEX_URL|(?i:npm_config_(registry|ignore_scripts))|GO(PROXY|PRIVATE|NOSUMDB|NOPROXY|SUMDB)"
)
_MOVED = {".npmrc": "NPM_CONFIG_USERCONFIG", ".config/pip/pip.conf": "PIP_CONFIG_FILE"}
_SECRET = re.compile(
    r"token|passw|(smtp|\.)pass$|secret|_auth|npmauth|authorization|extraheader|cookie|api.?key|(^|[:_])key\s*=", re.I
)
# In other schemes, such as ssh, a name without a password is no secret.
_SIGN_IN = re.compile(r"(\b(?:https?|socks5h?)://|://(?=[^/\s\"'@:]*:))[^/\s\"']*@", re.IGNORECASE)
_QUERY = re.compile(r"(\bhttps?://[^\s\"'?]*)[^\s\"']*")
# The sandbox has a proxy and caches of its own.
_LOCAL = re.compile(r"\s*\"?((https?[-_]?)?proxy|cache([-_]?(dir|folder))?|store-dir|prefix|GOMODCACHE)\b(?!-)", re.I)
_AUTHORITY = re.compile(r"^[ \t]*(?:cafile|cert)\s*[=:]\s*\"?(/(?:[ \t]*+[^\s\"])*+)\"?[ \t\r]*$", re.MULTILINE)


def without_secrets(text: str) -> str:
    """Drop each comment and each setting that could hold a secret, and the name and password of each URL."""
    kept = []
    for line in _with_bare_urls(text).splitlines():
        is_comment = line.lstrip().startswith(("#", ";"))
        # A registry's address is no secret, whatever words its name holds.
        if not (is_comment or _LOCAL.match(line) or _SECRET.search(re.sub(r"\bhttps?://[\w.-]+", "", line))):
            kept.append(f"{line}\n")
    return "".join(kept)


def _with_bare_urls(text: str) -> str:
    return _QUERY.sub(r"\1", _SIGN_IN.sub(r"\1", text))


def package_files(changeable: list[str]) -> dict[str, str]:
    """Give each file of package settings that the owner has, by its place in a home."""
    found, home = {}, toolchains.home()
    for name in _FILES:
        path = os.path.join(home, name)
        if name.startswith(".config/"):
            path = toolchains.in_config_home(name.removeprefix(".config/"))
        path = os.environ.get(_MOVED.get(name, ""), "") or path
        for real in policy.resolved(filter(os.path.exists, [path]), changeable):
            if data := git_folders.read(real):
                is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
                found[name] = without_secrets(data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace"))
    return found


def authorities(files: Iterable[str]) -> list[str]:
    """List the files of certificates that package settings name."""
    paths = (os.path.realpath(path) for text in files for path in _AUTHORITY.findall(text) if "\0" not in path)
    return [path for path in paths if b"CERTIFICATE-" in (data := git_folders.read(path)) and b"PRIVATE" not in data]


def package_variables() -> dict[str, str]:
    return {name: _with_bare_urls(value) for name, value in os.environ.items() if _VARIABLE.fullmatch(name)}


def git_settings(workdir: str, changeable: list[str], *, with_secrets: bool) -> list[tuple[str, str]]:
    """List the owner's global settings of git, as they apply in a folder."""
    trusted = policy.resolved(policy.git_files(changeable)[0], changeable)
    found = []
    for origin, key, value in _ask_git(workdir) if any(map(os.path.exists, trusted)) else ():
        if os.path.realpath(origin) not in trusted or key.startswith(("include.", "includeif.")):
            continue
        is_secret = _SECRET.search(f"{key}={value}" if key.startswith("credential.") else key)
        if with_secrets or not (is_secret or _SIGN_IN.search(f"{key} {value}") or key.endswith(".proxy")):
            found.append((key, os.path.expanduser(value) if value.startswith("~/") else value))
    return found


def _ask_git(workdir: str) -> Iterator[tuple[str, str, str]]:
    """Only git knows which of the conditional includes apply. Listing its settings runs nothing."""
    if not (git := safe_which.find("git")):
        return
    words = [git, "-c", "safe.directory=*", "config", "--list", "--show-scope", "--show-origin", "-z"]
    # Git stops at a repository whose own configuration is broken, and the owner's settings should outlast that.
    for folder in (workdir, "/"):
        with suppress(OSError, subprocess.SubprocessError):
            said = subprocess.run(
                words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True
            )
            parts = os.fsdecode(said.stdout).split("\0")
            for scope, origin, entry in zip(parts[0::3], parts[1::3], parts[2::3], strict=False):
                key, has_value, value = entry.partition("\n")
                if scope == "global":
                    yield origin.removeprefix("file:"), key, value if has_value else "true"
            return


def as_git_file(settings: Iterable[tuple[str, str]]) -> str:
    written = []
    for key, value in settings:
        section, *middle, name = key.split(".")
        header = f"{section} {_quoted('.'.join(middle))}" if middle else section
        written.append(f"[{header}]\n\t{name} = {_quoted(value)}\n")
    return "".join(written)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
