"""An old page undoes nothing, and what is saved has an effect or says why not."""

import pytest
from django.contrib.auth.models import User
from django.core.cache import cache

from a2a.models import DelegationGrant
from hermesbridge import config
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.resolver import CardMention, resolve
from hermesbridge.models import Client
from identity import peers
from identity.models import Account, Peer, UnmappedAccount
from molecule.models import molecule_settings
from tests.support.admin_in_process import answer_in
from tools.access import roots
from tools.models import Root, RootAccess, RootGrant, workbench_settings

MOLECULE, WORKBENCH = "molecule/moleculesettings/", "tools/workbenchsettings/"


@pytest.fixture
def codex(owner, folder):
    """The page of a client, with two roots to choose from."""
    for name in ("alpha", "beta"):
        owner.run("root", "add", folder(name))
    owner.run("client", "add", "codex", "--may-approve")
    return f"hermesbridge/client/{Client.objects.get().pk}/change/"


@pytest.mark.parametrize("had_rows", [True, False])
def test_an_old_page_of_a_client_undoes_no_later_limit(admin, codex, had_rows):
    if not had_rows:
        RootAccess.objects.all().delete()
    old = admin.form(codex)
    roots.grant(Client.objects.get(), [Root.objects.last()])
    DelegationGrant.objects.all().delete()
    DelegationGrant.objects.create(client=Client.objects.get(), may_approve=False)
    assert "Saved " in admin.save(codex, old, soft_errors=True, **{"delegation-0-profiles": "coder"})
    assert Client.objects.get().soft_errors
    assert not RootAccess.objects.get().all_roots and RootGrant.objects.count() == 1
    assert DelegationGrant.objects.values_list("may_approve", "profiles").get() == (False, "coder")


def test_a_listed_root_that_was_removed_meanwhile_stays_removed(admin, owner, codex):
    alpha, beta = Root.objects.all()
    roots.grant(Client.objects.get(), [alpha, beta])
    old = admin.form(codex)
    owner.run("root", "remove", alpha.path)
    assert "Saved " in admin.save(codex, old, soft_errors=True)
    assert [grant.root for grant in RootGrant.objects.all()] == [beta]
    assert "had been removed meanwhile" in admin.save(codex, old, **{"root_grants-0-root": beta.pk})


def test_a_field_that_changed_in_two_places_is_not_overwritten_unseen(admin):
    config.change({"protected_patterns": ".env"})
    old = admin.form(WORKBENCH)
    config.change({"protected_patterns": ".env,theirs"})
    refused = admin.send(WORKBENCH, old | {"protected_patterns": ".env\r\nmine"}).text
    assert "changed elsewhere after you opened the page, to: .env · theirs" in refused
    assert config.show()["protected_patterns"] == [".env", "theirs"]
    admin.save(WORKBENCH, answer_in(refused), protected_patterns=".env\r\ntheirs\r\nmine")
    assert config.show()["protected_patterns"] == [".env", "theirs", "mine"]


@pytest.mark.parametrize(
    ("page", "secret", "number"),
    [
        (MOLECULE, "molecule_secret", "molecule_port"),
        ("hermesbridge/bridgesettings/", "hermes_api_key", "retention_days"),
        ("a2a/delegationsettings/", "hermes_a2a_token", "max_turns"),
    ],
)
def test_a_typed_secret_outlasts_mistakes_and_is_in_no_page(admin, page, secret, number):
    first = admin.send(page, admin.form(page) | {secret: "hunter2-hunter2", number: "99999999"}).text
    second = admin.send(page, answer_in(first) | {number: "x"}).text
    assert "hunter2" not in first + second + admin.save(page, answer_in(second), **{number: "77"})
    assert getattr(config.fields()[secret].model.load(), secret) == "hunter2-hunter2"


def test_a_secret_that_is_no_longer_held_is_asked_for_again(admin):
    refused = admin.send(MOLECULE, admin.form(MOLECULE) | {"molecule_secret": "hunter2", "molecule_port": 0}).text
    cache.clear()
    assert "Type it again" in admin.save(MOLECULE, answer_in(refused), molecule_port=9000)
    assert molecule_settings().molecule_port != 9000


def test_a_secret_outlasts_the_question(admin):
    typed = {"molecule_secret": "hunter2", "molecule_profile": "default", "molecule_enabled": True}
    question = admin.send(MOLECULE, admin.form(MOLECULE) | typed).text
    assert "hunter2" not in question and not molecule_settings().molecule_enabled
    admin.send(MOLECULE, answer_in(question))
    assert molecule_settings().molecule_secret == "hunter2"


@pytest.mark.parametrize(
    ("page", "key", "value", "words"),
    [
        (WORKBENCH, "allow_patch", True, "does nothing while the kill switch is on"),
        (WORKBENCH, "unlisted_commands", "ask", "does nothing while allow_exec is off"),
        ("a2a/delegationsettings/", "lead_profile", "nobody", "which lead_profile names"),
        ("a2a/delegationsettings/", "worker_provider", "custom", "until worker_model is set"),
        ("hermesbridge/bridgesettings/", "hermes_bin", "/no/such", "There is no program at /no/such"),
        (MOLECULE, "molecule_profile", "nobody", "Hermes has no profile nobody"),
    ],
)
def test_a_value_with_no_effect_yet_is_said_to_have_none_in_both_places(admin, owner, page, key, value, words):
    assert words not in admin.get(page)
    assert admin.save(page, **{key: value}).count(words) >= 2  # As a message, and beside the field.
    assert words in owner.run("config", "set", key, value)


def test_a_missing_lead_profile_is_named_while_delegation_is_off(owner):
    owner.run("config", "set", "allow_delegate", "false")
    assert "Hermes has no profile nobody" in owner.run("config", "set", "lead_profile", "nobody")
    assert owner.doctor("lead_profile")["lead_profile"].status == "ok"


def test_a_comment_among_the_patterns_may_say_anything(owner):
    patterns = "# [wip-area] was in C:\\keys\\\n*.key"
    owner.run("config", "set", "protected_patterns", patterns)
    assert workbench_settings().protected_patterns == patterns


@pytest.mark.parametrize("host", ["a..b", "a.-b.c", "a-.b", "x" * 64 + ".com"])
def test_a_name_that_no_host_can_have_is_refused_in_both_places(admin, owner, host):
    assert "Give a bare host name" in admin.save("hermesbridge/bridgesettings/", tunnel_host=host)
    with pytest.raises(BridgeError, match="Give a bare host name"):
        owner.run("config", "set", "tunnel_host", host)


def test_folders_that_cannot_serve_say_so(admin, owner):
    (ssh := owner.user / ".ssh").mkdir()
    for shut in (ssh, owner.home, owner.hermes):
        admin.save("tools/root/add/", path=str(shut))
    listing = admin.get("tools/root/")
    assert listing.count("is shut to clients") == 3 and "Writable" not in listing
    assert "no epic can match it" in admin.save("a2a/project/add/", folder="/no/such", board="garden")


def test_a_settings_page_shows_what_doctor_finds(admin, owner):
    assert "Turned off" in (page := admin.get(MOLECULE)) and "Every check passes" not in page
    config.change({"molecule_profile": "nobody", "molecule_enabled": True})
    page = admin.get(MOLECULE)
    assert "Not working" in page and "Hermes has no profile 'nobody'" in page
    assert "Every check passes" not in page and "Turned off" not in page


def test_an_account_is_not_moved_by_an_old_tab_nor_given_a_lookalike_peer(admin, owner):
    first, second = (UnmappedAccount.objects.create(platform="discord", user_id=each) for each in "12")
    assert "is now ada" in admin.save(f"identity/unmappedaccount/{first.pk}/map/", {"peer": "ada"})
    assert "mapped to ada meanwhile" in admin.save(f"identity/unmappedaccount/{first.pk}/map/", {"peer": "lin"})
    assert "Use ada" in admin.save(f"identity/unmappedaccount/{second.pk}/map/", {"peer": "Ada"})
    assert "Use ada" in admin.save("identity/peer/add/", name="ADA")
    with pytest.raises(BridgeError, match="Use ada"):
        owner.run("client", "add", "codex", "--peer", "Ada")
    assert (Peer.objects.get().name, Account.objects.get().user_id) == ("ada", "1")


def test_deleting_the_fallback_peer_clears_the_setting(admin):
    config.change({"fallback_peer": "ada"})
    assert "there is none now" in admin.save(f"identity/peer/{peers.put_peer('ada').pk}/delete/")
    assert peers.load().fallback_peer is None


def test_a_card_finds_a_peer_that_has_no_account_in_any_case(admin):
    peers.put_peer("carol")
    directory = peers.load()
    assert resolve(type(directory).from_json(directory.as_json()), CardMention("context_peer: Carol")).peer == "carol"


def test_the_owner_cannot_shut_themselves_out(admin):
    page = f"auth/user/{User.objects.get().pk}/"
    assert "Saved " in admin.save(f"{page}change/", is_active=False, username="me")
    assert User.objects.values_list("username", "is_active").get() == ("me", True)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("~/code/shop/notes.txt", "would match nothing"),
        ("[z-a]", "not a .gitignore"),
        ("[Z-a]x", "not a .gitignore"),
        ("keys\\/", "not a .gitignore"),
        ("notes\\", "not a .gitignore"),
        ("/", "would match nothing"),
        ("private/**/", "would leave out the files"),
    ],
)
def test_a_pattern_that_would_protect_nothing_is_refused_in_both_places(admin, owner, pattern, words):
    assert words in admin.save(WORKBENCH, protected_patterns=pattern)
    with pytest.raises(BridgeError, match=words):
        owner.run("config", "set", "protected_patterns", pattern)


def test_a_rule_that_would_have_no_effect_is_refused(admin, owner):
    owner.run("rule", "add", "npm ci")
    assert "with these words already" in admin.save("tools/rule/add/", command="npm  'ci'", network=True)
    assert "/no/such does not exist" in admin.save("tools/rule/add/", command="make", write_folders="/no/such")
    with pytest.raises(BridgeError, match="/no/such does not exist"):
        owner.run("rule", "add", "make", "--write", "/no/such")


def test_a_weak_password_is_refused(admin):
    page = f"auth/user/{User.objects.get().pk}/password/"
    assert "too short" in admin.save(page, password1="1", password2="1", usable_password="true")
    assert not User.objects.get().has_usable_password()
