"""What a client itself wrote in a file is no secret from clients, such as the made-up token of a test."""

import hashlib
from collections.abc import Iterable

from tools.access import secret_content, tracked_content
from tools.access.facts import Facts
from tools.fs.disk import DiskNode, FileContent

MAX_FACTS_OF_A_FILE = 100

_facts = Facts("own")
has, forget = _facts.has, _facts.forget


def add(path: str, facts: Iterable[str]) -> None:
    """Note secrets that a client put in a file, or the digest of all that it put there."""
    for fact in sorted(facts)[:MAX_FACTS_OF_A_FILE]:
        _facts.add(path, fact)


def add_those_in(path: str, node: DiskNode | None) -> None:
    """Note the secrets in what a client is writing."""
    if isinstance(node, FileContent):
        add(path, secret_content.in_data(path, node.data))


def content_of(real: str) -> bytes | None:
    """Give a file's content if a client wrote all of it, or could have copied it from git."""
    data = secret_content.read(real)
    is_known = has(real, digest(data)) or tracked_content.is_copy_of_a_namesake(real, data)
    if is_known and secret_content.is_all_of(real, data):
        return data
    return None


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
