"""Which paths are protected by name: the usual files of credentials, and what `protected_patterns` adds or spares."""

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from tools.fs import safe_open
from tools.fs.paths import fold
from tools.git.ignore import Gitignore

DEFAULT_PATTERNS = (
    *(".env", ".env.*", "!.env.example", "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "!id_*.pub", ".ssh/"),
)
"""What `protected_patterns` starts with."""

CREDENTIALS = (
    *("*.env", "*.env~", "*.env.bak", "*.env.local", ".env-*", ".env copy*", "?.env#"),
    *(".dev.vars", ".dev.vars.*", ".secrets", "**/.streamlit/secrets.toml"),
    *(".netrc", "_netrc", ".git-credentials", ".htpasswd", ".pgpass", "pgpass.conf", ".my.cnf", ".mylogin.cnf"),
    *(".pypirc", "**/pypoetry/auth.toml", "**/.cargo/credentials*", "**/.gem/credentials", "**/.composer/auth.json"),
    *("credentials.json", ".credentials.json", "application_default_credentials.json", "client_secret*.json"),
    *("**/.aws/credentials", "**/.aws/sso/", "**/.aws/cli/", ".s3cfg", ".boto", "**/.azure/*token*"),
    *("**/.config/gcloud/", "**/.config/gh/hosts.yml", "**/.codex/auth.json", "rclone.conf"),
    *("**/.docker/config.json", ".dockercfg", "**/.kube/config", "kubeconfig", "*.kubeconfig"),
    *("*.tfstate", "*.tfstate.*", ".terraformrc", "credentials.tfrc.json", ".vault-token", ".vault_pass*"),
    *("*.jks", "*.keystore", "*.p8", "*.kdbx", ".gnupg/"),
)
"""They come before the owner's patterns, so that a line with `!` there spares one."""

_FOLDERS_OF_CREDENTIALS = frozenset(each.split("/")[1] for each in CREDENTIALS if each.startswith("**/"))
_DOUBTFUL = re.compile(r"\.(?:key|pem|env|keystore)(?![a-z])|credentials\.json")
_TEMPLATE = re.compile(
    r"\.env([.-].*)?[.-](example|sample|template|dist)|(.*[._-])?(example|sample|template)\.env|debug\.keystore"
)
_TRANSLATIONS = re.compile(r"/(locales?|i18n|translations)/")
_PUBLIC_BLOCKS = re.compile(rb"CERTIFICATE|PUBLIC KEY|PARAMETERS|X509 CRL")
_MAX_BUNDLE_BYTES = 1024 * 1024
_IN_A_DECK = ("Index.zip", "Index", "index.apxl", "index.apxl.gz")


class ProtectedNames:
    """Each test takes a folded path, in which a folder ends with `/`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        folded = [fold(pattern) for pattern in patterns]
        added = [pattern for pattern in folded if pattern not in DEFAULT_PATTERNS]
        self._by_all = _covered_by([*CREDENTIALS, *folded])
        self._by_most = _covered_by([*(each for each in CREDENTIALS if not each.startswith("**/")), *folded])
        self._match = lru_cache(maxsize=512)(self._is_matched)
        self.are_added = _covered_by(added)
        """Tells whether a pattern of the owner's own protects it."""
        self._is_not_spared = _covered_by(["*", *added])

    def _is_matched(self, name: str) -> bool:
        """A pattern with several names is slow, so those of the credentials are tried only where they could match."""
        if _FOLDERS_OF_CREDENTIALS.isdisjoint(name.split("/")):
            return self._by_most(name)
        return self._by_all(name)

    def spare(self, name: str) -> bool:
        """Tell whether the owner has opened it with a `!` pattern, whatever it holds."""
        return not self._is_not_spared(name)

    def may_protect(self, name: str) -> bool:
        """Tell whether a name could be protected, whatever lies on the disk."""
        return self._match(name)

    def protect(self, name: str, path: str) -> bool:
        """Tell whether a name is protected, unless the thing at `path`, which ends in it, is plainly no secret."""
        if not self._match(name):
            return False
        if self.are_added(name):
            return True
        parts = name.rstrip("/").split("/")
        for place in reversed(range(len(parts))):
            if _DOUBTFUL.search(parts[place]) and _is_harmless(path, parts[place]):
                parts[place] = "harmless"
            path = os.path.dirname(path)
        if name.endswith("/"):
            parts.append("")
        return self._match("/".join(parts))


def _covered_by(patterns: Sequence[str]) -> Callable[[str], bool]:
    return Gitignore("\n".join(patterns)).covers


def is_template(name: str) -> bool:
    return _TEMPLATE.fullmatch(name) is not None


def _is_harmless(path: str, name: str) -> bool:
    if os.path.isdir(path):
        if name.endswith(".key"):
            return any(os.path.exists(os.path.join(path, part)) for part in _IN_A_DECK)
        return name.endswith(".env") and (name != ".env" or os.path.isfile(os.path.join(path, "pyvenv.cfg")))
    if name == "credentials.json":
        return _TRANSLATIONS.search(fold(path)) is not None
    if not name.endswith((".key", ".pem")):
        return is_template(name)
    try:
        with safe_open.open_file(path) as file:
            if file.read(4) == b"PK\x03\x04":  # A Keynote deck is a zip file.
                return name.endswith(".key")
            file.seek(0)
            data = file.read(_MAX_BUNDLE_BYTES)
    except OSError:
        return False
    blocks = re.findall(rb"-----BEGIN ([^-\n]*)-----", data)
    return bool(blocks) and len(data) < _MAX_BUNDLE_BYTES and all(map(_PUBLIC_BLOCKS.search, blocks))
