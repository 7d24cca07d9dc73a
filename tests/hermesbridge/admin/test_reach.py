"""An edit that lets a client reach more says so, and the admin asks first."""

import io

import pytest

from hermesbridge import config, reach
from hermesbridge.models import Client, Group, bridge_settings
from identity.models import Account
from tests.support.admin_in_process import answer_in, sentences
from tools.models import Root, RootGrant, Rule, WorkbenchSettings

WRITING = {"read_only": False, "allow_patch": True, "allow_exec": True}


def page_of(row, action="change"):
    return f"{row._meta.app_label}/{row._meta.model_name}/{row.pk}/{action}/"


def root_at(path):
    return Root.objects.get(path=str(path))


@pytest.fixture
def shop(owner, folder):
    """A root with `secrets` turned off and `vendor` read-only inside it."""
    owner.run("root", "add", shop := folder("shop"))
    owner.run("root", "add", folder("shop/vendor"), "--read-only")
    Root.objects.create(path=str(folder("shop/secrets")), enabled=False)
    owner.write(shop / "secrets/key.txt", "hush")
    config.change(WRITING)
    return shop


@pytest.fixture
def terminal(monkeypatch):
    def answering(text):
        monkeypatch.setattr("sys.stdin", stdin := io.StringIO(text))
        stdin.isatty = lambda: True

    return answering


def test_deleting_a_nested_root_asks_and_a_yes_counts_once(admin, shop, tool_caller):
    caller, secrets = tool_caller(Group.WORKBENCH), page_of(root_at(shop / "secrets"), "delete")
    assert admin.opens(page_of(root_at(shop / "vendor"), "delete")) == [f"caller1 can write in {shop}/vendor."]
    question = admin.send(secrets, {"post": "yes"}).text
    assert sentences(question) == [f"caller1 can read and write {shop}/secrets."]
    assert "Deleted " not in question + admin.get("")
    assert caller.refusal("read", paths="secrets/key.txt").code == "protected_path"

    assert "Deleted " in admin.send(secrets, answer_in(question)).text
    assert "hush" in caller("read", paths="secrets/key.txt")
    assert "answered already" in admin.send(secrets, answer_in(question)).text


def test_deleting_from_the_list_asks_too(admin, owner, shop):
    owner.run("client", "add", "codex")
    chosen = {"action": "delete_selected", "post": "yes", "_selected_action": [r.pk for r in Root.objects.all()[1:]]}
    assert len(sentences(admin.send("tools/root/", chosen).text)) == 2
    assert Root.objects.count() == 3
    admin.save("tools/root/", chosen)
    assert Root.objects.count() == 1


def test_a_yes_does_not_cover_what_has_come_since(admin, owner, shop):
    owner.run("client", "add", "codex")
    question = admin.send(page := page_of(root_at(shop / "vendor"), "delete"), {"post": "yes"}).text
    owner.run("client", "add", "late")
    assert sentences(admin.send(page, answer_in(question)).text) == [f"codex and late can write in {shop}/vendor."]


def test_root_remove_says_what_opens_and_asks_only_on_a_terminal(owner, shop, terminal):
    assert f"a client with every root write in {shop}/vendor" in owner.run("root", "remove", shop / "vendor")
    owner.run("client", "add", "codex")
    for answer in ("\n", "no\n", ""):
        terminal(answer)
        assert "Nothing was removed" in owner.run("root", "remove", shop / "secrets")
    for answer, flags in (("y\n", ()), ("", ("--yes",))):
        Root.objects.get_or_create(path=str(shop / "secrets"), enabled=False)
        terminal(answer)
        assert f"codex can read and write {shop}/secrets" in owner.run("root", "remove", shop / "secrets", *flags)
        assert Root.objects.count() == 1
    assert owner.run("root", "remove", shop) == f"Removed {shop}. Its files are untouched.\n"


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("by", ["admin", "command"])
def test_relative_paths_do_not_move_when_the_default_root_goes(admin, owner, folder, tool_caller, by, limited):
    caller = tool_caller(Group.WORKBENCH)
    for name in ("alpha", "beta"):
        owner.run("root", "add", folder(name))
        owner.write(owner.folder / name / "name.txt", f"in {name}")
    alpha, beta = Root.objects.all()
    if limited:
        listed = {"root_grants-TOTAL_FORMS": 2, "root_grants-0-root": alpha.pk, "root_grants-1-root": beta.pk}
        admin.save(page_of(caller.client), **listed)
    said = admin.save(page_of(alpha, "delete")) if by == "admin" else owner.run("root", "remove", alpha.path)
    assert "relative paths are refused, for: caller1" in said
    assert caller.refusal("read", paths="name.txt").code == "root_off"
    assert "in beta" in caller("read", paths=f"{beta.path}/name.txt")
    assert f"Withdrawn: {alpha.path}" in admin.get(page_of(caller.client))

    if by == "admin":
        admin.save(page_of(caller.client), **{"root_access-0-default_root": beta.path})
    else:
        owner.run("root", "default", beta.path)
    assert "in beta" in caller("read", paths="name.txt")


def test_a_default_stays_when_grants_change_and_a_lone_root_can_be_replaced(admin, owner, folder, tool_caller):
    caller = tool_caller(Group.WORKBENCH)
    for name in ("first", "alpha", "beta"):
        owner.write(folder(name) / "name.txt", f"in {name}")
    owner.run("root", "add", owner.folder / "first")
    owner.run("root", "remove", owner.folder / "first")
    owner.run("root", "add", owner.folder / "alpha")
    owner.run("root", "add", beta := owner.folder / "beta")
    assert "in alpha" in caller("read", paths="name.txt")

    page, only_beta = page_of(caller.client), {"root_grants-TOTAL_FORMS": 1, "root_grants-0-root": root_at(beta).pk}
    assert f"will start relative paths in {beta}" in admin.opens(page, **only_beta)[0]
    admin.save(page, **only_beta)
    admin.save(page, **{"root_access-0-all_roots": True})
    assert "in beta" in caller("read", paths="name.txt")
    assert "in alpha" in caller("read", paths=str(owner.folder / "alpha/name.txt"))


def test_an_edit_does_not_approve_where_a_link_leads_now(admin, owner, folder):
    (link := owner.folder / "link").symlink_to(first := folder("first"))
    owner.run("root", "add", link)
    link.unlink()
    link.symlink_to(second := folder("second"))
    assert "never approved" in admin.save(page_of(root_at(link)), read_only=True)
    assert (root_at(link).resolved, root_at(link).read_only) == (str(first), True)
    owner.run("root", "add", link)
    assert root_at(link).resolved == str(second)


def test_a_second_name_for_a_root_is_refused(admin, owner, folder):
    owner.run("root", "add", real := folder("real"))
    (link := owner.folder / "link").symlink_to(real)
    assert "same folder as the root" in admin.save("tools/root/add/", path=str(link))
    assert Root.objects.count() == 1


def test_losing_a_strict_rule_says_which_looser_one_takes_over(admin, owner, shop, folder):
    owner.run("client", "add", "codex")
    owner.run("root", "add", inner := folder("shop/inner"))
    Rule.objects.create(command="head", sandbox=False)
    Rule.objects.create(command="head", root=root_at(inner))
    assert admin.opens(page_of(root_at(inner), "delete")) == [f"codex can run `head …` in {inner} with no sandbox."]

    Rule.objects.create(command="git")
    push = Rule.objects.create(command="git push", ask=True)
    assert admin.opens(page_of(push, "delete")) == ["codex can run `git push …`."]
    config.change({"unlisted_commands": "sandbox"})
    assert admin.opens(page_of(Rule.objects.create(command="rm", ask=True), "delete")) == ["codex can run `rm …`."]


def test_a_shell_line_is_news_beside_a_program_named_like_it(owner, shop):
    owner.run("client", "add", "codex")
    Rule.objects.create(command="'./a | b'", exact=True)
    before = reach.measure()
    Rule.objects.create(command="./a | b", exact=True, shell=True)
    assert "run `./a | b`" in " ".join(reach.report(before))


@pytest.mark.parametrize(
    ("strict", "loose", "words"),
    [
        ({"ask": True}, {}, "can run `make …`"),
        ({"exact": True}, {}, "can run `make …`"),
        ({}, {"network": True}, "with the network"),
        ({}, {"read_protected": True}, "with protected files"),
        ({}, {"git_config": True}, "with git's configuration"),
        ({}, {"sandbox": False}, "with no sandbox"),
        ({"read_folders": "/opt"}, {"write_folders": "/opt"}, "with /opt to write"),
    ],
)
def test_each_right_of_a_rule_counts_one_way_only(owner, shop, strict, loose, words):
    owner.run("client", "add", "codex")
    pk = Rule.objects.create(command="make", **strict).pk
    before = reach.measure()
    Rule(pk, command="make", **loose).save()
    [sentence] = reach.growth(before)
    assert words in sentence
    before = reach.measure()
    Rule(pk, command="make", **strict).save()
    assert reach.growth(before) == []


@pytest.mark.parametrize(
    ("key", "narrow", "wide", "words"),
    [
        ("read_only", True, False, "codex can change files"),
        ("allow_save", False, True, "download files from files.oaiusercontent.com"),
        ("unlisted_commands", "refuse", "ask", "ask you to run any other command"),
        ("unlisted_commands", "ask", "sandbox", "any other command unasked"),
        ("sandbox_hosts", "a.example", "a.example,b.example", "reach b.example"),
        ("protected_patterns", ".env,*.pem", ".env", "no longer protects `*.pem`"),
        ("protected_patterns", "*.pem", "*.pem,!a.pem", "exempts `a.pem`"),
        ("oauth_enabled", False, True, "OAuth"),
        ("tunnel_host", "", "bridge.example.com", "on the internet, as bridge.example.com"),
        ("allow_delegate", False, True, "give tasks to Hermes's profile default"),
        ("agents_enabled", False, True, "start workers"),
        ("a2a_server_enabled", False, True, "as an A2A agent"),
        ("molecule_secret", "a-long-enough-secret", "", "with no secret"),
    ],
)
def test_config_set_says_what_opens_and_only_then(owner, shop, key, narrow, wide, words):
    owner.run("client", "add", "codex", "--allow", "workbench,delegate,workers")
    config.change({"molecule_profile": "default", "molecule_enabled": True, key: narrow})
    assert words in owner.run("config", "set", key, wide)
    assert "opens more" not in owner.run("config", "set", key, narrow)


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("remote", "from the internet"),
        ("ask_in_client", "its own approvals"),
        ("identity", "which account is which person"),
        ("delegation-0-may_approve", "with no person asked"),
        ("delegation-0-unconfined", "amounts to your shell"),
    ],
)
def test_a_clients_page_asks_before_it_grants(admin, owner, field, words):
    owner.run("client", "add", "codex", "--allow", "delegate")
    page = page_of(Client.objects.get())
    [sentence] = admin.opens(page, **{field: True})
    assert words in sentence and words not in admin.get(page).split('id="reach"')[1].split("</section>")[0]
    admin.save(page, **{field: True})
    assert words in admin.get(page).split('id="reach"')[1].split("</section>")[0]
    assert admin.opens(page, **{field: False}) == []


def test_deleting_a_clients_account_would_hand_it_the_owners_memory(admin, owner):
    owner.run("client", "add", "codex", "--allow", "workbench,delegate", "--peer", "guest")
    config.change({"fallback_peer": "ada"})
    assert admin.opens(page_of(Account.objects.get(), "delete")) == ["codex can use the memory of ada."]


def test_no_token_is_written_before_the_yes_and_the_page_keeps_the_history(admin, owner, shop):
    token = owner.home / "tokens/desk"
    assert admin.opens("hermesbridge/client/add/", name="desk")
    assert not token.exists() and not Client.objects.exists()
    assert "asks in the client" in owner.run("client", "add", "desk", "--root", shop, "--ask-in-client")
    desk = Client.objects.get()
    owner.run("client", "rotate", "desk")
    assert "Revoked desk" in admin.save(page_of(desk, "do/revoke"), {})
    assert sentences(admin.send(page_of(desk, "token"), {}).text)
    assert not token.exists() and Client.objects.get().revoked
    admin.save(page_of(desk, "token"), {})
    assert token.exists() and RootGrant.objects.count() == 1
    page = admin.get(page_of(desk))
    assert (
        page.index("Let in again") < page.index("Revoked. Done in the admin") < page.index("token. Done on the command")
    )
    assert "auditrecord/?client=desk" in page


def test_a_stored_value_that_is_no_longer_valid_holds_up_neither_the_kill_switch_nor_its_correction(admin, owner, shop):
    owner.run("client", "add", "codex")
    WorkbenchSettings.objects.update(protected_patterns="[Z-a]x\n[z-a]")
    type(bridge_settings()).objects.update(tunnel_host="a..b")
    owner.run("config", "set", "read_only", "true")
    owner.run("config", "set", "protected_patterns", ".env")
    assert (bridge_settings().read_only, config.show()["protected_patterns"]) == (True, [".env"])


def test_config_set_names_the_clients_that_must_be_restarted(owner, shop):
    for name in ("codex", "claude-code", "hermes"):
        owner.run("client", "add", name)
    owner.run("client", "add", "viewer", "--read-only")
    said = owner.run("config", "set", "allow_save", "true").splitlines()[-1]
    assert said.endswith("to see it: codex. No restart is needed for: claude-code, hermes.")
    assert owner.run("config", "set", "retention_days", "7") == "retention_days = 7\n"


def test_with_delegation_off_the_dashboard_does_not_miss_hermes(admin, owner):
    owner.run("client", "add", "boss", "--allow", "delegate")
    config.change({"allow_delegate": False})
    page = admin.get("")
    assert "Delegation is off" in page and "Not reachable" not in page


def test_a_stranger_is_said_to_reach_only_the_roots_named_for_it_also_when_remote(owner, shop, tmp_path):
    said = owner.run("client", "add", "far", "--allow", "delegate", "--remote")
    assert str(shop) not in said and "memory" not in said
    (later := tmp_path / "later").mkdir()
    assert "far" not in owner.run("root", "add", later)
    assert f"far can read and write {later}" in owner.run("client", "set", "far", "--root", later)
