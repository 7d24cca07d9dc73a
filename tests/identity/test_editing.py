"""REST, the admin and the command line, against one running bridge."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.bridge import refusal
from tests.support.processes import eventually

SNOWFLAKE = 1234567890123456789


@pytest.fixture(scope="module")
def api(shared_bridge):
    shared_bridge.hermes_home.mkdir()
    client = shared_bridge.client("--allow", "identity")
    return lambda method, path, **body: client.rest(method, f"identity/{path}", content=json.dumps(body))


@pytest.fixture
def snapshot(shared_bridge, api):
    return lambda: json.loads((shared_bridge.hermes_home / "hermesbridge" / "identity.json").read_bytes())


def peer_id(bridge, name):
    return bridge.sql("SELECT id FROM identity_peer WHERE name = ?", name)[0][0]


def test_an_id_is_text_and_a_platform_has_no_case(api, snapshot):
    assert api("POST", "accounts", platform="Discord", id=SNOWFLAKE, peer="ada").json() == {"ok": True}
    assert api("POST", "accounts", platform="DISCORD", id=str(SNOWFLAKE), peer="ada").json() == {"ok": True}
    expected = [{"platform": "discord", "id": str(SNOWFLAKE), "peer": "ada"}]
    assert api("GET", "accounts").json()["accounts"] == api("GET", "").json()["mappings"] == expected
    assert snapshot()["mappings"] == expected
    assert api("POST", "resolve", platform="discorD", id=SNOWFLAKE).json()["peer"] == "ada"
    assert api("DELETE", f"accounts/Discord/{SNOWFLAKE}").is_success
    assert snapshot()["mappings"] == []
    assert refusal(api("DELETE", f"accounts/discord/{SNOWFLAKE}")) == (404, "account_not_found")


def test_an_account_moves_only_when_asked(api):
    api("POST", "accounts", platform="slack", id="U1", peer="ada")
    assert refusal(api("POST", "accounts", platform="slack", id="U1", peer="lin")) == (409, "account_exists")
    assert api("POST", "accounts", platform="slack", id="U1", peer="lin", replace=True).is_success
    assert api("POST", "resolve", platform="slack", id="U1").json()["peer"] == "lin"


@pytest.mark.parametrize(
    "change",
    [
        *({"id": bad} for bad in (1.2e18, True, None, "", "a\nb", "a\0", "\ud800", "1" * 257)),
        *({"peer": bad} for bad in ("", "a b", "\ud800", "p" * 101)),
        *({"platform": bad} for bad in ("", "a/b", "terminal")),
        {"colour": "red"},
    ],
)
def test_a_bad_account_is_refused_whole(api, change):
    response = api("POST", "accounts", **{"platform": "irc", "id": "x", "peer": "never"} | change)
    assert response.status_code == 400, response.text
    assert "never" not in api("GET", "peers").text


def test_a_name_that_honcho_would_mangle_gets_a_suggestion(api, shared_bridge):
    admin, page = shared_bridge.admin, "identity/peer/add/"
    assert "such as Zoe-A." in api("POST", "peers", name="Zoë A.").json()["error"]["message"]
    assert "such as Zoe-A." in admin.post(page, admin.form(page) | {"name": "Zoë A."}).text
    assert "such as Zoe-A." in shared_bridge.run("client", "add", "z", "--peer", "Zoë A.", check=False).stderr
    assert not (shared_bridge.home / "tokens" / "z").exists()


def test_no_molecule_account_belongs_to_an_owner(api, shared_bridge, snapshot):
    api("POST", "peers", name="boss", owner=True)
    api("POST", "accounts", platform="molecule", id="p1", peer="ops")
    admin, add = shared_bridge.admin, "identity/account/add/"
    change = f"identity/peer/{peer_id(shared_bridge, 'ops')}/change/"
    account = {"platform": "Molecule", "user_id": "p2", "peer": peer_id(shared_bridge, "boss")}
    for response in (
        api("POST", "accounts", platform="MOLECULE", id="p2", peer="boss"),
        api("POST", "accounts", platform="molecule", id="p1", peer="boss", replace=True),
        api("POST", "peers", name="ops", owner=True),
        admin.post(add, admin.form(add) | account),
        admin.post(change, admin.form(change) | {"is_owner": True}),
    ):
        assert "none may belong to an owner" in response.text
    assert snapshot()["owners"] == ["boss"]


def test_each_change_in_the_admin_reaches_the_snapshot(api, shared_bridge, snapshot):
    admin = shared_bridge.admin
    admin.submit("identity/peer/add/", name="kim")
    kim = peer_id(shared_bridge, "kim")
    account = {"platform": "Signal", "user_id": "+4912", "peer": kim}
    admin.submit("identity/account/add/", **account)
    admin.submit("identity/board/add/", slug="Garden", peer=kim)
    admin.submit("identity/identitysettings/", fallback_peer="user", enforce_context_peer=False)
    assert {"platform": "signal", "id": "+4912", "peer": "kim"} in snapshot()["mappings"]
    assert [snapshot()[key] for key in ("boards", "fallback_peer", "enforce_context_peer")] == [
        {"garden": "kim"},
        "user",
        False,
    ]
    for page, again in (("identity/account/add/", account), ("identity/board/add/", {"slug": "GARDEN", "peer": kim})):
        assert "already exists" in admin.post(page, admin.form(page) | again).text
    assert "signal +4912" in admin.get("identity/peer/")
    admin.submit(f"identity/peer/{kim}/delete/")
    assert "kim" not in json.dumps(snapshot())


def test_the_admin_says_who_and_why(api, shared_bridge):
    api("POST", "boards", slug="shed", peer="noor")
    admin, page = shared_bridge.admin, "identity/question/"
    token = {"csrfmiddlewaretoken": admin.form(page)["csrfmiddlewaretoken"]}
    answer = admin.post(page, token | {"body": "</textarea><script>", "board": "shed"}).text
    assert "<strong>noor</strong>: the card has no usable context_peer" in answer
    assert "</textarea><script>" not in answer
    assert "the account is not mapped" in admin.post(page, token | {"platform": "irc", "user_id": "x"}).text
    assert api("POST", "resolve", body="context_peer: kim", board="shed").json()["peer"] == "kim"
    assert refusal(api("POST", "resolve", platform="irc")) == (400, "invalid_arguments")


def test_a_client_gets_a_peer_and_no_way_into_identity(api, shared_bridge, snapshot):
    client = shared_bridge.client("--peer", "robot", name="Codex")
    assert {"platform": "bridge", "id": "codex", "peer": "robot"} in snapshot()["mappings"]
    for method, path, body in (
        *(("GET", path, None) for path in ("", "peers", "accounts", "boards", "unmapped")),
        ("POST", "peers", {"name": "x"}),
        ("POST", "resolve", {"body": ""}),
        ("DELETE", "peers/robot", None),
    ):
        assert refusal(client.rest(method, f"identity/{path}", json=body)) == (403, "not_allowed")


def test_changes_at_once_all_reach_a_snapshot_that_is_always_whole(api, snapshot):
    def add(number):
        assert api("POST", "accounts", platform="many", id=number, peer="crowd").is_success
        assert {"platform": "many", "id": str(number), "peer": "crowd"} in snapshot()["mappings"]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(24)))
    assert snapshot()["mappings"] == api("GET", "").json()["mappings"]


def test_a_snapshot_that_cannot_be_written_is_reported_and_nothing_is_lost(api, shared_bridge, snapshot):
    api("POST", "boards", slug="attic", peer="ada")
    file = shared_bridge.hermes_home / "hermesbridge" / "identity.json"
    file.unlink()
    file.mkdir()
    assert refusal(api("POST", "boards", slug="attic", peer="lin")) == (503, "snapshot_failed")
    file.rmdir()
    assert api("POST", "peers", name="lin").is_success
    assert snapshot()["boards"]["attic"] == "lin"


def test_damaged_notes_from_the_plugin_hold_up_no_others(api, shared_bridge):
    folder = shared_bridge.hermes_home / "hermesbridge" / "reports"
    folder.mkdir(parents=True)
    good = {"kind": "account", "platform": "IRC", "id": "new", "name": "\ud800"}
    notes = ["{", "[]", "null", *map(json.dumps, (good | {"id": "1" * 300}, good | {"name": 5}, good))]
    for number, note in enumerate(notes):
        (draft := folder / "draft").write_text(note, encoding="utf-8")
        draft.rename(folder / f"{number}.json")
    eventually(lambda: not any(folder.iterdir()), "the notes to be taken in")
    assert [(each["platform"], each["id"]) for each in api("GET", "unmapped").json()["unmapped"]] == [("irc", "new")]
