"""A command's private home, which is furnished with links.

They lead to what the command may read, and to copies of the owner's settings for packages and for git, without their
secrets.
"""

import glob
import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from hermesbridge import safe_which
from hermesbridge.fields import lines
from tools.access import secret_content
from tools.fs import safe_open
from tools.fs.paths import is_inside
from tools.models import workbench_settings
from tools.sandbox import git_view, levels, maven, policy
from tools.sandbox.levels import SandboxLevel
from tools.sandbox.policy import Policy, inside_any, resolved

_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".pip/pip.conf", ".config/pip/pip.conf"),
    *(".config/uv/uv.toml", ".config/pypoetry/config.toml", ".cargo/config.toml", ".config/go/env"),
    *(".tool-versions", ".config/mise/config.toml", ".cache/node/corepack/lastKnownGood.json", maven.SETTINGS),
)
_VARIABLE = re.compile(
    r"PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|NO_INDEX|REQUIRE_VIRTUALENV|ONLY_BINARY)|UV_(DEFAULT_)?INDEX(_URL)?"
    r"|UV_EXTRA_INDEX_URL|(?i:npm_config_(registry|ignore_scripts))|GO(PROXY|PRIVATE|NOSUMDB|NOPROXY|SUMDB)"
    r"|COREPACK_NPM_REGISTRY"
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
_MAX_LINKS = 300
"""A folder has at most this many of its entries linked."""
_PLACES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CARGO_HOME", "GOPATH")
_GIT_LISTS = (("core.excludesfile", "ignore", ""), ("core.attributesfile", "attributes", " filter=protected"))


@dataclass
class PrivateHome:
    policy: Policy
    workdir: str
    path: str
    """The command sees its home here."""
    copies: str
    """The bridge writes its copies of settings in this folder."""
    copies_inside: str
    """The command sees that folder here."""

    def __post_init__(self) -> None:
        self._packages = package_files(self.policy.changeable)
        self.more_git_settings: list[tuple[str, str]] = []
        """These come after the owner's."""
        self.git_settings_of: dict[str, list[tuple[str, str]]] = {}
        """These hold in one git folder each."""

    def authorities(self) -> list[str]:
        return authorities(self._packages.values())

    def write(self, name: str, text: str) -> str:
        """Write one of the copies, and give its path as the command sees it. A running command never sees half."""
        draft = os.path.join(self.copies, "draft")
        with open(draft, "wb") as file:
            file.write(os.fsencode(text))
        os.replace(draft, os.path.join(self.copies, name))
        return os.path.join(self.copies_inside, name)

    def links(self) -> dict[str, str]:
        """Give each link's path and target. An empty target means that no link may be there."""
        home, rights = policy.owners_home(), self.policy.rights
        targets = {name: self.write(name.replace("/", "-"), text) for name, text in self._packages.items()}
        known = {*policy.DOWNLOADED, *policy.REWRITTEN, *policy.PACKAGES, "go/pkg"}
        names = {os.path.relpath(path, home) for path in self.policy.read if is_inside(path, home)} - known - {"."}
        for folder, patterns in policy.DOWNLOADED.items():
            names.update(name for pattern in patterns for name in _entries(home, f"{folder}/{pattern}"))
        has_a_proxy = levels.best() is SandboxLevel.FULL and lines(workbench_settings().sandbox_hosts)
        may_download = rights.network or has_a_proxy
        targets |= {name: "" if may_download else os.path.join(home, name) for name in policy.PACKAGES}
        for folder in (*self.policy.granted, *rights.read_folders, *rights.write_folders):
            if is_inside(home, folder):
                names.update(_entries(home, "*"))
            elif is_inside(folder, home):
                names.add(os.path.relpath(folder, home))
        if ".cache" in names and not self.policy.may_write(os.path.join(home, ".cache")):
            names.update(set(_entries(home, ".cache/*")) - {*policy.REWRITTEN, ".cache/node", *known})
            names.remove(".cache")
        targets |= {name: os.path.join(home, name) for name in names}
        targets = {name: target for name, target in targets.items() if self._is_there(target)}
        linked = {name for name, target in targets.items() if target}
        return {
            os.path.join(self.path, name): target
            for name, target in targets.items()
            if not inside_any(os.path.dirname(name), linked)
        }

    def _is_there(self, target: str) -> bool:
        if not target or is_inside(target, self.copies_inside):
            return True
        return os.path.exists(target) and self.policy.may_read(os.path.realpath(target))

    def variables(self, given: dict[str, str], masked: list[str]) -> dict[str, str]:
        """Change a command's variables so that its programs use this home."""
        granted = self.policy.granted
        places = {name: os.path.realpath(given[name]) for name in _PLACES if name in given}
        holding = {name for name, path in places.items() if any(is_inside(each, path) for each in granted)}
        shut = [name for name, path in places.items() if name not in holding and not inside_any(path, granted)]
        kept = {name: value for name, value in given.items() if name not in (*shut, "GIT_CONFIG_GLOBAL")}
        agent = os.environ.get("SSH_AUTH_SOCK")
        if agent and inside_any(agent, self.policy.rights.write_folders):
            kept["SSH_AUTH_SOCK"] = agent
        own = {"HOME": self.path, "XDG_CACHE_HOME": f"{self.path}/.cache"}
        # Java takes its home from the list of users.
        own |= dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS"), f"-Duser.home={self.path}")
        own["GIT_CONFIG_SYSTEM"] = self.write_git_settings(masked)
        return kept | package_variables() | own

    def write_git_settings(self, masked: list[str]) -> str:
        """Write git's settings as the system's, so that `git config --global` stays free for the command."""
        changeable, rights = self.policy.changeable, self.policy.rights
        settings = [("include.path", "/etc/gitconfig"), ("gc.autodetach", "false")]
        settings += git_settings(self.workdir, changeable, with_secrets=rights.read_protected)
        # The other worktrees of a repository may be out of sight, and are not gone for that.
        settings += [("gc.worktreepruneexpire", "never"), *git_view.FILTER]
        owners = {key: self._owners_list(dict(settings).get(key), name, masked) for key, name, _ in _GIT_LISTS}
        copies = [f"{pattern} filter=copied" for pattern in git_view.names_of_copies(masked)]
        owners["core.attributesfile"] = [*copies, *owners["core.attributesfile"]]
        settings += self._git_lists("git", owners, []) + self.more_git_settings
        for number, (git_folder, own) in enumerate(self.git_settings_of.items()):
            included = self.write(f"git-{number}", as_git_file(own))
            settings.append((f"includeif.gitdir:{git_view.escaped(git_folder)}.path", included))
        for git_folder, patterns in git_view.by_git_folder(masked, self.policy.roots).items():
            prefix = f"git-{hashlib.sha256(os.fsencode(git_folder)).hexdigest()}"
            included = self.write(prefix, as_git_file(self._git_lists(prefix, owners, patterns)))
            settings.append((f"includeif.gitdir:{git_folder}.path", included))
        return self.write("gitconfig", as_git_file(settings))

    def _owners_list(self, chosen: str | None, name: str, masked: list[str]) -> list[str]:
        own = resolved([chosen or policy.in_config_home(f"git/{name}")], self.policy.changeable)
        # A file in a root may be protected, and a client may have named it.
        trusted = [path for path in own if self.policy.may_read(path) and not inside_any(path, masked)]
        return [os.fsdecode(safe_open.read_start(path)) for path in trusted]

    def _git_lists(self, prefix: str, owners: dict[str, list[str]], patterns: list[str]) -> list[tuple[str, str]]:
        """Write the owner's lists with these patterns added, and give the settings that name them."""
        settings = []
        for key, name, ending in _GIT_LISTS:
            parts = [*owners[key], *(pattern + ending for pattern in patterns)]
            settings.append((key, self.write(f"{prefix}-{name}", "".join(f"{part}\n" for part in parts))))
        return settings


def _entries(home: str, pattern: str) -> list[str]:
    with suppress(OSError):
        return list(islice(glob.iglob(pattern, root_dir=home, include_hidden=True), _MAX_LINKS))
    return []


def public_settings(text: str) -> str:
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
    found, home = {}, policy.owners_home()
    for name in _FILES:
        path = os.path.join(home, name)
        if name.startswith(".config/"):
            path = policy.in_config_home(name.removeprefix(".config/"))
        path = os.environ.get(_MOVED.get(name, ""), "") or path
        for real in policy.resolved(filter(os.path.exists, [path]), changeable):
            data = safe_open.read_start(real)
            if data and name == maven.SETTINGS:
                found[name] = maven.public_settings(data, _with_bare_urls)
            elif data:
                found[name] = public_settings(secret_content.decoded(data))
    return found


def authorities(files: Iterable[str]) -> list[str]:
    """List the files of certificates that package settings name."""
    paths = (os.path.realpath(path) for text in files for path in _AUTHORITY.findall(text) if "\0" not in path)
    return list(filter(_holds_only_certificates, paths))


def _holds_only_certificates(path: str) -> bool:
    data = safe_open.read_start(path)
    return b"CERTIFICATE-" in data and b"PRIVATE" not in data


def package_variables() -> dict[str, str]:
    return {name: _with_bare_urls(value) for name, value in os.environ.items() if _VARIABLE.fullmatch(name)}


def git_settings(workdir: str, changeable: list[str], *, with_secrets: bool) -> list[tuple[str, str]]:
    """List the owner's global settings of git, as they apply in a folder."""
    trusted = policy.resolved(policy.git_files(changeable)[0], changeable)
    if not any(map(os.path.exists, trusted)):
        return []
    found = []
    for origin, key, value in _ask_git(workdir):
        if os.path.realpath(origin) not in trusted or key.startswith(("include.", "includeif.")):
            continue
        is_secret = _SECRET.search(f"{key}={value}" if key.startswith("credential.") else key)
        signs_in = _SIGN_IN.search(f"{key} {value}") or key.endswith(".proxy")
        is_public = not is_secret and not signs_in
        if with_secrets or is_public:
            found.append((key, os.path.expanduser(value) if value.startswith("~/") else value))
    return found


def _ask_git(workdir: str) -> Iterator[tuple[str, str, str]]:
    """Only git knows which of the conditional includes apply. Listing its settings runs nothing."""
    git = safe_which.find("git")
    if not git:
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
