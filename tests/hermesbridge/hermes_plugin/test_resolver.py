import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermesbridge.hermes_plugin import resolver
from hermesbridge.hermes_plugin.resolver import CardMention, Directory, Person, peer_in, resolve, session_key

FULL = Directory(
    {
        ("terminal", "default"): "ada",
        ("discord", "777"): "lin",
        ("telegram", "777"): "noor",
        ("bridge", "codex"): "robot",
        ("molecule", "p1"): "ops",
    },
    {"garden": "lin"},
    frozenset({"ada"}),
    "user",
)


@pytest.mark.parametrize(
    ("who", "full", "only_fallback"),
    [
        (CardMention("context_peer: kim", "garden"), "kim", "kim"),
        (CardMention("context_peer: LIN"), "lin", "LIN"),
        (CardMention("", "Garden"), "lin", "user"),
        (CardMention("", "other"), "user", "user"),
        (Person("Discord", "777"), "lin", None),
        (Person("telegram", "777"), "noor", None),
        (Person("slack", "777"), None, None),
        (Person("terminal", "default"), "ada", "user"),
        (Person("bridge", "Codex"), "robot", "user"),
        (Person("bridge", "other"), "ada", "user"),
    ],
)
def test_the_order_of_resolution(who, full, only_fallback):
    assert resolve(FULL, who).peer == full
    assert resolve(Directory(fallback_peer="user"), who).peer == only_fallback


@pytest.mark.parametrize("who", [CardMention(""), Person("terminal", "default"), Person("bridge", "codex")])
def test_with_nothing_set_up_hermes_is_left_alone(who):
    assert resolve(Directory(), who).peer is None


def test_a_card_is_flagged_only_when_it_lacks_an_enforced_peer():
    assert resolve(FULL, CardMention("Do it.")).flagged
    assert not resolve(FULL, CardMention("context_peer: kim")).flagged
    assert not resolve(replace(FULL, enforce_context_peer=False), CardMention("Do it.")).flagged


@pytest.mark.parametrize("name", ["ada", "user"])
def test_a_stranger_cannot_become_the_owner_by_choosing_that_id(name):
    assert resolve(FULL, Person("irc", name)).peer.startswith(f"irc-{name}-")


def test_a_molecule_sender_is_never_an_owner():
    assert resolve(FULL, Person("molecule", "p1")).peer == "ops"
    assert resolve(replace(FULL, owners=frozenset({"ops"})), Person("molecule", "p1")).peer.startswith("molecule-p1-")
    own = resolve(FULL, Person("molecule", "p2")).peer
    assert resolve(replace(FULL, fallback_peer=own), Person("molecule", "p2")).peer not in (own, None)


@settings(deadline=None, database=None)
@given(st.text(st.characters(), max_size=300))
def test_any_molecule_id_gets_its_own_peer_in_a_valid_header(text):
    peer, other = (resolve(FULL, Person("molecule", f"{text}{end}")).peer for end in "é/")
    key = session_key("s" * 64, peer)
    assert resolver.is_peer(peer) and peer != other and peer not in FULL.peers
    assert re.fullmatch(r"[!-~]{1,256}", key) and peer_in(key) == peer


def test_only_the_bridges_keys_carry_a_peer():
    assert [peer_in(key) for key in (session_key("bridge-1", None), "agent:main:ada", "")] == [None] * 3


@pytest.mark.parametrize(
    "tree",
    [[], {"mappings": [{}]}, {"mappings": 1}, {"boards": {"a": "Zoë"}}, {"owners": "ada"}, {"fallback_peer": 5}],
)
def test_half_a_snapshot_is_refused(tree):
    with pytest.raises(ValueError, match=r"snapshot|peer"):
        Directory.from_json(tree)


def test_a_snapshot_round_trips():
    assert Directory.from_json(FULL.as_json()) == FULL
