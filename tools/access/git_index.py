"""What git's index holds of a file is no secret from a client, since a command could ask git for it.

Being listed there is not enough: a command can list any path, but only with content that it knows.
"""

import hashlib
import os
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from hermesbridge import safe_which
from tools.access import git_folders, secret_content
from tools.fs import repository, safe_open

GIT_SECONDS = 5
_MAX_INDEX_BYTES = 32 * 1024 * 1024


def has(real: str, data: bytes) -> bool:
    """Tell whether the index has just this content for a file."""
    blob = _entry(real)[1]
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return bool(blob) and _id_of(data, algorithm).hex() == blob


def is_copy_of_a_namesake(real: str, data: bytes) -> bool:
    """Tell whether an untracked file has the name and content of a tracked one, as a build's copy of a test key has."""
    if not data or not (top := repository.top_of(os.path.dirname(real))):
        return False
    try:
        git_folder = repository.git_folder(top)
        with safe_open.open_file(os.path.join(git_folder, "index")) as file:
            index = file.read(_MAX_INDEX_BYTES)
        # Searching the index's bytes is far quicker than listing it, and nearly always settles the matter.
        ids = [each for each in (_id_of(data, "sha1"), _id_of(data, "sha256")) if each in index]
        if not ids or _entry(real)[1]:
            return False
        tracked = _tracked(top, git_folder)
    except (OSError, ValueError):
        return False
    return any(blob in ids and os.path.basename(name) == os.path.basename(real) for name, blob in tracked.items())


def _id_of(data: bytes, algorithm: str) -> bytes:
    return hashlib.new(algorithm, b"blob %d\0" % len(data) + data).digest()


def secrets_of(real: str) -> frozenset[str]:
    """Give the secrets in the content that the index has for a file."""
    git_folder, blob = _entry(real)
    if not blob:
        return frozenset()
    if has(real, data := secret_content.read(real)):
        return secret_content.in_data(real, data)
    common = git_folders.named_in(os.path.join(git_folder, "commondir")) or git_folder
    try:
        return _secrets_in_blob(os.path.join(common, "objects"), blob, real)
    except (OSError, subprocess.SubprocessError):
        return frozenset()


def is_being_written(real: str, since: float) -> bool:
    """Tell whether git began after this time to write the index of a file's repository, as in a checkout."""
    top = repository.top_of(os.path.dirname(real))
    try:
        return top is not None and os.lstat(os.path.join(repository.git_folder(top), "index.lock")).st_ctime > since
    except (OSError, ValueError):
        return False


def _entry(real: str) -> tuple[str, str]:
    """Give a file's git folder and the id of its content there, or nothing if it is not tracked."""
    if not (top := repository.top_of(os.path.dirname(real))):
        return "", ""
    try:
        git_folder = repository.git_folder(top)
        blobs = _tracked(top, git_folder)
    except (OSError, ValueError):
        return "", ""
    return git_folder, blobs.get(Path(real).relative_to(top).as_posix(), b"").hex()


def _tracked(top: Path, git_folder: str) -> dict[str, bytes]:
    status = os.lstat(os.path.join(git_folder, "index"))
    return _blobs(top, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _blobs(top: Path, _version: tuple[int, ...]) -> dict[str, bytes]:
    return dict(repository.entries(top))


@lru_cache(maxsize=256)
def _secrets_in_blob(objects: str, blob: str, path: str) -> frozenset[str]:
    """Ask git from an empty repository, since a client may have written the configuration of the real one."""
    if not (git := safe_which.find("git")):
        return frozenset()
    with tempfile.TemporaryDirectory() as empty:
        Path(empty, "refs").mkdir()
        Path(empty, "HEAD").write_bytes(b"ref: refs/heads/main\n")
        if len(blob) == 64:
            Path(empty, "config").write_bytes(b"[core]\nrepositoryformatversion=1\n[extensions]\nobjectformat=sha256\n")
        variables = os.environ | {"GIT_DIR": empty, "GIT_OBJECT_DIRECTORY": objects}

        def ask(what: str) -> bytes:
            words = [git, "cat-file", what, blob]
            return subprocess.run(words, env=variables, capture_output=True, timeout=GIT_SECONDS, check=True).stdout

        if int(ask("-s")) > secret_content.MAX_BYTES:
            return frozenset()
        return secret_content.in_data(path, ask("blob"))
