import json

import pytest

from hermesbridge import importer
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.resolver import Directory
from hermesbridge.models import Group
from hermesbridge.storage import data_folder
from identity import peers, snapshot
from identity.models import Peer, PeerGrant

pytestmark = pytest.mark.django_db(transaction=True)

FILE = """{
  "mappings": [
    {"platform": "Discord", "id": 1234567890123456789, "peer": "ada"},
    {"platform": "terminal", "id": "default", "peer": "ada"},
    {"platform": "telegram", "id": "007", "peer": "lin"}
  ],
  "boards": {"default": "ada", "Garden": "lin"},
  "fallback_peer": "user",
  "enforce_context_peer": false
}"""
IMPORTED = Directory(
    {("discord", "1234567890123456789"): "ada", ("terminal", "default"): "ada", ("telegram", "007"): "lin"},
    {"default": "ada", "garden": "lin"},
    frozenset({"ada"}),
    "user",
    False,
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    data_folder.folder()

    def load(text, encoding="utf-8", dry_run=False):
        (file := tmp_path / "identity-config.json").write_bytes(text.encode(encoding))
        return importer.run(file, dry_run=dry_run)[1]

    return load


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FILE, "utf-8"),
        (FILE.replace("\n", "\r\n"), "utf-8-sig"),
        (FILE.replace("false", '"No" // off').replace('"peer"', '"Peer"'), "utf-16"),
    ],
)
def test_an_import_can_be_repeated_and_marks_the_terminals_peer_as_owner(load, text, encoding):
    for _ in range(2):
        assert load(text, encoding).warnings == []
        assert peers.load() == Directory.from_json(json.loads(snapshot.path().read_bytes())) == IMPORTED


def test_a_snapshot_can_be_imported(load):
    load(json.dumps(IMPORTED.as_json() | {"owners": ["lin"]}))
    assert peers.load().owners == {"ada", "lin"}


def test_peers_that_differ_only_in_case_are_pointed_out(load):
    [warning] = load(FILE.replace('"Garden": "lin"', '"Garden": "Lin"')).warnings
    assert "Lin and lin differ only in case" in warning


def test_a_dry_run_changes_nothing_and_names_unknown_keys(load):
    job = load(FILE.replace("fallback_peer", "fallback_pear"), dry_run=True)
    assert job.warnings == ["line 8: unknown key 'fallback_pear' was not imported. Did you mean fallback_peer?"]
    assert peers.load() == Directory() and not snapshot.path().exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"peer": "lin"', '"peer": "Zoë A."', r"line 5: peer: Honcho .*such as Zoe-A"),
        (', "peer": "lin"', "", r"line 5: .*has no peer"),
        ('"telegram", "id": "007"', '"discord", "id": "1234567890123456789"', r"line 5: .*line 3 gives"),
        ('"Discord"', '"molecule"', r"line 4: .*none may belong to an owner"),
        ("1234567890123456789", "1.2345678901234568e+18", r"line 3: id: .*rounded"),
        ('"Garden"', '"my garden"', r"line 7: my garden: "),
        ('"user"', '"a user"', r"line 8: .*such as a-user"),
    ],
)
def test_a_bad_file_changes_nothing_and_names_the_line(load, old, new, message):
    with pytest.raises(BridgeError, match=message):
        load(FILE.replace(old, new))
    assert not Peer.objects.exists() and not snapshot.path().exists()


def test_a_client_may_name_its_own_peer_or_a_listed_one(load):
    load(FILE)
    client = clients.add("epics", [Group.DELEGATE], peer="robot")
    PeerGrant.objects.create(client=client, peer=peers.put_peer("lin"))
    caller = clients.active()[client.pk]
    assert [peers.context_peer_for(caller, wanted) for wanted in (None, "robot", "lin")] == ["robot", "robot", "lin"]
    with pytest.raises(BridgeError, match="It may name: robot, lin"):
        peers.context_peer_for(caller, "ada")


def test_an_account_of_the_older_molecule_adapter_is_pointed_out(load, tmp_path):
    (file := tmp_path / "old.json").write_text(FILE.replace("telegram", "Molecule-A2A"), encoding="utf-8")
    [warning] = importer.run(file, dry_run=True)[1].warnings
    assert warning.startswith("line 5: only the older adapter")
