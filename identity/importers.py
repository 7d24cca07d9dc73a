"""`import_config` for hermes-identity-plugin's identity-config.json."""

import re

from hermesbridge.formats.nodes import Node
from hermesbridge.hermes_plugin import resolver
from hermesbridge.importer import Importer, Job
from identity import peers
from identity.models import Peer

_SETTINGS = ("fallback_peer", "enforce_context_peer")
_KEYS = ("mappings", "boards", *_SETTINGS)


def _apply(job: Job) -> None:
    """Adds and updates. What the file does not mention stays."""
    job.expect(job.root, *_KEYS, "owners")
    accounts: dict[tuple[str, str], Node] = {}
    for mapping in job.root["mappings"].items():
        _import_account(job, mapping, accounts)
    for board in job.root["boards"].entries():
        if board.text():
            with job.at(board):
                saved = peers.put_board(board.key, board.text())
            job.say(f"board {saved} is {saved.peer}")
    for setting in _SETTINGS:
        job.set(setting, job.root[setting])
    terminal = [accounts[resolver.TERMINAL]["peer"]] if resolver.TERMINAL in accounts else []
    for name, node in {node.text(): node for node in (*job.root["owners"].items(), *terminal)}.items():
        with job.at(node):
            job.say(f"peer {peers.put_peer(name, owner=True)} is an owner")
    spellings: dict[str, str] = {}
    for name in Peer.objects.values_list("name", flat=True):
        if (other := spellings.setdefault(name.lower(), name)) != name:
            job.warn(f"peers {other} and {name} differ only in case, so Honcho takes them for two people.")


def _import_account(job: Job, mapping: Node, accounts: dict[tuple[str, str], Node]) -> None:
    job.expect(mapping, "platform", "id", "peer")
    if missing := [key for key in ("platform", "id", "peer") if not mapping[key].text()]:
        raise mapping.error(f"this one has no {' and no '.join(missing)}")
    key, peer = resolver.account_key(mapping["platform"].text(), mapping["id"].text()), mapping["peer"].text()
    if re.fullmatch(r"\d\.\d+[eE]\+?\d+", key[1]):
        raise mapping["id"].error("another program has rounded this number. Give the whole id, in quotes")
    first = accounts.setdefault(key, mapping)
    if first["peer"].text() != peer:
        raise mapping.error(f"line {first.line} gives this account to another peer. Keep one of the two")
    with job.at(mapping["peer"]):
        peers.put_peer(peer)
    with job.at(mapping, user_id="id"):
        account = peers.put_account(*key, peer)
    job.say(f"account {account} is {peer}")
    if account.platform == "molecule-a2a":
        job.warn(
            f"only the older adapter uses molecule-a2a. For the bridge, map this id on {resolver.MOLECULE}.", mapping
        )


IMPORTER = Importer("identity-config.json", lambda root: root.has(*_KEYS), _apply)
