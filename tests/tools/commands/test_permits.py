"""Which rights a line gets, decided in this process and without running it."""

import os
import random
import subprocess
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from django.apps import apps

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.lib import files
from tests.support.admin import form_of, save
from tests.support.files import put
from tools.commands import permits, rules
from tools.fs import trees
from tools.git.config import settings
from tools.models import Rule
from tools.sandbox import git_settings, home, levels, scratch
from tools.shell import environment, syntax


@pytest.fixture
def issue(owner, monkeypatch):
    monkeypatch.setattr(levels, "best", lambda: levels.SandboxLevel.FULL)
    monkeypatch.setattr(environment, "owners_path", lambda: ("/usr/bin", "/bin"))
    owner.run("root", "add", put(owner.folder / "project" / "file").parent)
    config.change({"read_only": False, "allow_exec": True, "unlisted_commands": "sandbox"})
    client = clients.add("coder", ["workbench"])
    return lambda line, **wishes: permits.issue(clients.active()[client.pk], line, "", **wishes)


def test_only_one_plain_command_gets_a_rules_rights(owner, issue):
    owner.run("rule", "add", "echo", "--no-sandbox")
    plain = ["echo a", " echo 'a; $(b) *' \\| \"c\"\n", "ec\\\nho a#b", "'echo' a=b"]
    shells = ["echo a; b", "echo a\nb", "echo a | b", "echo a &", "echo >a", "echo <a", "A=1 echo", "echo a # b"]
    shells += ["echo $A", 'echo "$A"', 'echo "`a`"', "echo $(a)", "echo *", "echo ~", "echo {a,b}", "echo $'a'"]
    assert [line for line in plain + shells if not issue(line).sandboxed] == plain
    assert not any(issue(line).rights.are_extended or issue(line).why_ask for line in shells)


def test_a_shell_line_and_a_program_named_like_it_do_not_share_a_rule(owner, issue):
    owner.run("rule", "add", "cat logs/app.log | tail", "--shell", "--no-sandbox")
    owner.run("rule", "add", "'./a | b'", "--shell", "--no-sandbox")
    lines = ["cat logs/app.log | tail", "'cat logs/app.log | tail'", "'./a | b'", "./a | b"]
    assert [issue(line).sandboxed for line in lines] == [False, True, False, True]


@pytest.mark.parametrize("line", ["./a | b", "./a*"])
def test_a_shell_line_and_a_program_named_like_it_do_not_replace_each_other(owner, line):
    owner.run("rule", "add", line, "--shell", "--ask")
    owner.run("rule", "add", f"'{line}'", "--exact")
    rules.remember(Rule(command=f'"{line}"', exact=True))
    owner.run("rule", "add", line, "--shell", "--ask")
    assert list(Rule.objects.values_list("command", "ask")) == [(f'"{line}"', False), (line, True)]
    owner.run("rule", "remove", f"'{line}'")
    assert Rule.objects.get().command == line


def test_gits_mail_passwords_stay_out_of_the_sandbox(owner, tmp_path, monkeypatch):
    text = "[sendemail]\nsmtpPass = dummy\n[imap]\npass = dummy\n[user]\nname = Owner\n"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(put(tmp_path / "gitconfig", text)))
    assert home.git_settings(str(tmp_path), [], with_secrets=False) == [("user.name", "Owner")]


def test_other_shapes_of_secrets_stay_out_of_the_sandbox(owner, tmp_path, monkeypatch):
    text = 'DB = "postgres://me:dummy@db/shop"\nSHOP_KEY = "dummy"\nsource = "ssh://git@example.com/a"\n'
    assert home.public_settings(text) == 'DB = "postgres://db/shop"\nsource = "ssh://git@example.com/a"\n'
    monkeypatch.setenv("PIP_INDEX_URL", "https://example.com/simple?token=dummy")
    assert home.package_variables()["PIP_INDEX_URL"] == "https://example.com/simple"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(put(tmp_path / "gitconfig", '[remote "a"]\nproxy = me:dummy@proxy\n')))
    assert home.git_settings(str(tmp_path), [], with_secrets=False) == []


@pytest.mark.parametrize(
    ("text", "is_harmless"),
    [
        ('[remote "a"]\nurl = https://example.com/a', True),
        ('[remote "a"]\nurl = git@example.com:a', True),
        ('[remote "a"]\nurl = other://example.com/a', False),
        ("[gc]\nauto = 0", True),
        ("[gc]\nrecentObjectsHook = 1", False),
        ('[lfs "customtransfer.a"]\npath = 1', False),
    ],
)
def test_no_setting_that_names_a_program_is_left_for_the_owners_git(text, is_harmless):
    [setting] = settings(text.encode())
    assert git_settings.is_harmless(setting, "/project/.git", None) == is_harmless


def test_bash_reads_a_plain_command_as_the_bridge_does(tmp_path):
    put(tmp_path / "a")
    pick, pieces = random.Random(1).choices, [*"aa  ''\"\"\\\\$`*?[]{},~#=!;\n\r\t\xa0é", "..", "\\\n", "\\\r"]
    lines = ["say " + "".join(pick(pieces, k=1 + number % 9)) for number in range(6000)]
    plain = {line: words for line in lines if (words := list(syntax.ShellLine.read(line).words))}
    script = "say() { printf '%s\\0' say \"$@\"; printf '\\1'; }; while IFS= read -rd '' line; do eval \"$line\"; done"
    given = "".join(f"{line}\0" for line in plain).encode()
    said = subprocess.run(["bash", "-c", script], input=given, cwd=tmp_path, capture_output=True).stdout.decode()
    assert len(plain) > 500
    assert dict(zip(plain, (each.split("\0")[:-1] for each in said.split("\1")), strict=False)) == plain


def test_the_description_says_what_becomes_of_an_unlisted_line(issue, monkeypatch):
    assert "It is sandboxed" in permits.describe_tool()
    monkeypatch.setattr(levels, "best", lambda: levels.SandboxLevel.LANDLOCK)
    assert "the owner is asked" in permits.describe_tool()
    assert issue("echo a | cat").why_ask
    config.change({"unlisted_commands": "refuse"})
    assert "One plain command" in permits.describe_tool()
    with pytest.raises(BridgeError, match="not one plain command"):
        issue("echo a | cat")


@pytest.mark.parametrize("mode", ["refuse", "ask", "sandbox"])
def test_a_rule_matches_the_same_lines_whatever_becomes_of_the_others(owner, issue, mode):
    config.change({"unlisted_commands": mode})
    owner.run("rule", "add", "echo", "--no-sandbox")
    owner.run("rule", "add", "ls | wc", "--shell", "--no-sandbox")
    listed = ["echo '*.py'", "echo HEAD~1", "ls | wc"]
    for line in [*listed, "echo *.py", "echo ~", 'echo "$HOME"', "A=1 echo", "time echo", "ls |  wc"]:
        if line in listed or mode != "refuse":
            assert issue(line).is_listed == (line in listed), line
        else:
            with pytest.raises(BridgeError, match="single quotes") as refused:
                issue(line)
            assert refused.value.code == "shell_syntax"


def test_a_rule_of_words_starts_the_owners_program_and_a_shell_rule_its_own_line(owner, issue):
    config.change({"unlisted_commands": "refuse"})
    own = put(owner.folder / "project/.venv/bin/printf")
    own.chmod(0o755)
    owner.run("rule", "add", "printf")
    owner.run("rule", "add", "ls 'a'", "--shell")
    assert issue("printf -v 'a b'").words == ("/usr/bin/printf", "-v", "a b")
    assert (issue("ls a").words[1:], issue("ls a").path[0]) == (("-c", "--", "ls 'a'"), str(own.parent))


STORED = {
    "git log": ["git", "log"],
    "ls *.py": ["ls", "*.py"],
    "cat ~/notes {a,b} #1": ["cat", "~/notes", "{a,b}", "#1"],
    'echo "$HOME `id`" a\\\r\nb': ["echo", "$HOME `id`", "ab"],
    "time make": ["time", "make"],
    "A=1 make": ["A=1", "make"],
}


@pytest.mark.parametrize("exact", [False, True])
def test_a_rule_from_before_keeps_its_words_and_gains_no_shell(issue, exact):
    Rule.objects.bulk_create(Rule(command=command, exact=exact, sandbox=False) for command in STORED)
    whole = Rule.objects.create(command="du * | sort", exact=True, shell=True)
    import_module("tools.migrations.0017_rules_in_the_shells_grammar").quote_rules(apps, None)
    *migrated, last = Rule.objects.order_by("pk")
    assert [list(rule.line.words) for rule in migrated] == list(STORED.values())
    assert (migrated[0].command, migrated[1].command, last.command) == ("git log", "ls '*.py'", whole.command)
    for rule in migrated:
        config.validate(rule)
        assert (rule.exact, rule.shell) == (exact, False)
    stored = rules.load()
    assert [line for line in STORED if rules.best(stored, syntax.ShellLine.read(line), "/")] == ["git log"]


def test_a_calls_timeout_is_bounded_and_a_rules_is_not(owner, issue):
    owner.run("rule", "add", "sleep", "--timeout", 7200)
    asked = [("true", None), ("true", 5), ("true", 900), ("true", 10**9), ("sleep 1", None), ("sleep 1", 10**9)]
    assert [issue(line, timeout=timeout).seconds() for line, timeout in asked] == [300, 5, 900, 3600, 7200, 7200]


def test_every_term_of_a_rule_has_a_flag(owner, issue):
    project = owner.folder / "project"
    switches = ["--exact", "--shell", "--ask", "--network", "--read-protected", "--git-config", "--no-sandbox"]
    owner.run(
        "rule", "add", "a | b", *switches, "--root", project, "--read", project, "--write", project, "--timeout", 9
    )
    rule = Rule.objects.get()
    assert [f.name for f in Rule._meta.fields if getattr(rule, f.attname) == getattr(Rule(), f.attname)] == []
    with pytest.raises(BridgeError, match="does not exist"):
        owner.run("rule", "add", "make", "--write", project / "missing")


def test_doctor_names_the_rules_that_read_protected_files(owner, issue):
    owner.run("rule", "add", "git diff", "--read-protected")
    owner.run("rule", "add", "git log")
    assert [name for name, found in owner.doctor("rules").items() if found.status == "warn"] == ["rules:git diff"]
    owner.run("rule", "add", "git diff")
    assert {found.status for found in owner.doctor("rules").values()} == {"ok"}


@pytest.mark.needs("landlock")
@pytest.mark.parametrize(("switch", "remedy"), [("0", "apt install bubblewrap"), ("1", "apparmor_parser -r")])
def test_doctor_says_how_to_get_the_full_sandbox(owner, monkeypatch, switch, remedy):
    monkeypatch.setattr(levels, "_APPARMOR_SWITCH", put(owner.folder / "switch", switch))
    monkeypatch.setattr(levels, "_trial", levels._trial.__wrapped__)
    monkeypatch.setattr(levels.safe_which, "find", lambda name: None)
    config.change({"allow_exec": True})
    finding = owner.doctor("sandbox")["sandbox"]
    assert "Only Landlock confines commands, because bubblewrap is not installed" in finding.detail
    assert remedy in finding.fix


@pytest.mark.parametrize(
    ("own", "login", "expected"),
    [
        ("/usr/bin:/bin:/shims", "/shims:/usr/bin:/bin", "/usr/bin:/bin:/shims"),
        ("/usr/bin:/bin", "/shims:/usr/bin:/bin:/late", "/shims:/usr/bin:/bin:/late"),
        ("/venv/bin:.:/usr/bin", "/shims:/usr/bin", "/venv/bin:/shims:/usr/bin"),
    ],
)
def test_the_servers_path_keeps_its_order(monkeypatch, own, login, expected):
    monkeypatch.setenv("PATH", own)
    monkeypatch.setattr(environment, "_login_path", lambda: login.split(":"))
    assert os.pathsep.join(environment.owners_path.__wrapped__()) == expected


def test_a_large_scratch_is_measured_again_only_once_the_disk_has_filled(owner, monkeypatch):
    disk, walks, size = SimpleNamespace(free=10**10), [], trees.size
    monkeypatch.setattr(scratch, "_QUICK_SECONDS", -1)
    monkeypatch.setattr(scratch, "_REST", 0)
    monkeypatch.setattr(files, "room", lambda path: disk.free)
    monkeypatch.setattr(trees, "size", lambda path: walks.append(path) or size(path))
    config.change({"sandbox_megabytes": 1})
    private = scratch.Scratch()
    assert (private.measure(), private.measure(), len(walks)) == (False, False, 1)
    put(Path(private.tmp, "large"), os.urandom(2_000_000))
    disk.free -= 2_000_000
    assert private.measure()


@pytest.mark.heavy
def test_the_admin_offers_exactly_a_line_and_takes_no_second_rule_for_it(admin_client):
    for line in ("rm -r d/zz", "ls *", "FOO=1 make"):
        page = "/admin/tools/rule/add/?" + urlencode({"command": line})
        assert save(admin_client, page, form_of(admin_client, page)).status_code == 302
        assert "these words already" in save(admin_client, page, form_of(admin_client, page) | {"network": True}).text
    assert list(Rule.objects.values_list("exact", "shell")) == [(True, True), (True, True), (True, False)]


def test_the_owner_is_told_which_further_folders_undo_does_not_cover(owner, issue, tmp_path_factory):
    cache, project = tmp_path_factory.mktemp("cache"), owner.folder / "project"
    note = f"Undo does not cover what it changes in {cache}."
    assert note in owner.run("rule", "add", "git gc", "--write", cache, "--write", project)
    assert note in issue("git gc").rights_in_words()
    assert "Undo" not in owner.run("rule", "add", "git log", "--write", project)
