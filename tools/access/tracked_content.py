"""What git's index holds of a file is no secret from a client, since a command could ask git for it.

Being listed there is not enough: a command can list any path, but only with content that it knows.
"""

import logging
import os
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from hermesbridge import safe_which
from tools.access import secret_content
from tools.git import repository

logger = logging.getLogger(__name__)

GIT_SECONDS = 5


def has(real: str, data: bytes) -> bool:
    """Tell whether the index has just this content for a file."""
    _, blob = _entry(real)
    if not blob:
        return False
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return repository.blob_id_of(data, algorithm).hex() == blob


def is_copy_of_a_namesake(real: str, data: bytes) -> bool:
    """Tell whether an untracked file has the name and content of a tracked one, as a build's copy of a test key has."""
    if not data:
        return False
    top = repository.top_of(os.path.dirname(real))
    if top is None:
        return False
    git_folder = repository.git_folder(top)
    # Searching the index's bytes is far quicker than listing it, and nearly always settles the matter.
    index = repository.read_index(git_folder)
    ids = [repository.blob_id_of(data, algorithm) for algorithm in ("sha1", "sha256")]
    if not any(each in index for each in ids):
        return False
    if _entry(real)[1]:
        return False
    own_name = os.path.basename(real)
    tracked = repository.blob_ids(git_folder)
    return any(blob in ids and os.path.basename(name) == own_name for name, blob in tracked.items())


def secrets_of(real: str) -> frozenset[str]:
    """Give the secrets in the content that the index has for a file."""
    git_folder, blob = _entry(real)
    if not blob:
        return frozenset()
    data = secret_content.read(real)
    if has(real, data):
        return secret_content.in_data(real, data)
    try:
        return _secrets_in_blob(os.path.join(repository.common_folder(git_folder), "objects"), blob, real)
    except (OSError, subprocess.SubprocessError) as error:
        logger.info("Git did not give its copy of %r, so all secrets in that file stay hidden: %s", real, error)
        return frozenset()


def is_being_written(real: str, since: float) -> bool:
    """Tell whether git began after this time to write the index of a file's repository, as in a checkout."""
    top = repository.top_of(os.path.dirname(real))
    if top is None:
        return False
    try:
        return os.lstat(os.path.join(repository.git_folder(top), "index.lock")).st_ctime > since
    except OSError:
        return False


def _entry(real: str) -> tuple[str, str]:
    """Give a file's git folder and the id of its content there, or nothing if it is not tracked."""
    top = repository.top_of(os.path.dirname(real))
    if top is None:
        return "", ""
    git_folder = repository.git_folder(top)
    name = Path(real).relative_to(top).as_posix()
    return git_folder, repository.blob_ids(git_folder).get(name, b"").hex()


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
