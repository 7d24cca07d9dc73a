"""Which lines an `--ask` rule holds, after `setup --yes`."""

import pytest

from hermesbridge.auth import clients
from tools.commands import permits, rules

pytestmark = pytest.mark.needs("landlock", "bwrap")

DRESSED = {
    "sh deploy.sh": [
        *("cd . && sh deploy.sh", "true; sh deploy.sh prod | tail", "A=1 sh deploy.sh", "(sh deploy.sh) > log 2>&1"),
        *("env -i timeout 5 /bin/sh -ex ./deploy.sh", "bash deploy.sh", "./deploy.sh", ". deploy.sh", "sh<deploy.sh"),
        *(
            "nohup ./deploy.sh &",
            "cat deploy.sh | sh",
            "echo deploy.sh | xargs -n1 sh",
            "sh dep*.sh",
            "sh {deploy.sh,}",
        ),
        *('s"h" de\\ploy.sh', "$'\\x73h' deploy.sh", "sh \\\n deploy.sh", "bash -c \"sh -c 'sh deploy.sh'\""),
        *('x=deploy.sh; sh "$x"', 'echo "$(sh deploy.sh)"', "echo `sh deploy.sh`", "sh $(ls deploy.sh)"),
        *("if true; then sh deploy.sh; fi", "# it's late\nsh 'deploy.sh'", "sh <<END\nsh deploy.sh\nEND"),
        *("python3 -c 'import os; os.system(\"sh deploy.sh\")'", "for f in deploy.sh; do sh $f; done"),
    ],
    "git push --force": ["git -C . push origin --force", "git status && git push --force", "g=git; $g push --force"],
    "git fetch": ["git stash && git fetch", "git add $(git fetch)"],
    "cat notes": ["cat notes | wc"],
}
INNOCENT = [
    *("cat deploy.sh", "git add deploy.sh && git diff deploy.sh", "sed -n 1,5p deploy.sh", "shellcheck *.sh", "ls *"),
    *("sh build.sh; wc -l deploy.sh", "git push | tail", "git commit -m 'push it' && rm --force x", "echo $HOME"),
    *("git stash push --force", "git add src/fetch", "git checkout -b fix/fetch", "git log --grep fetch"),
]


@pytest.fixture
def permit(owner, monkeypatch):
    (project := owner.folder / "project").mkdir()
    monkeypatch.setenv("SHELL", "/bin/true")
    owner.run("setup", project, "--yes", "--connect", "codex")
    [codex] = clients.active().values()
    return lambda line, workdir="": permits.issue(codex, line, workdir)


def test_a_dressed_line_waits_and_an_innocent_one_does_not(owner, permit):
    for command in DRESSED:
        owner.run("rule", "add", command, "--ask")
    assert [line for lines in DRESSED.values() for line in lines if "says to ask" not in permit(line).why_ask] == []
    assert [line for line in INNOCENT if permit(line).why_ask] == []


def test_a_dressed_line_gets_none_of_the_rules_rights(owner, permit):
    owner.run("rule", "add", "sh deploy.sh", "--ask", "--no-sandbox")
    assert (permit("sh deploy.sh").sandboxed, permit("cd . && sh deploy.sh").sandboxed) == (False, True)


def test_a_wider_rule_is_no_way_round_but_one_that_names_the_command_is_the_owners_word(owner, permit):
    owner.run("rule", "add", "git push", "--ask")
    owner.run("rule", "add", "git", "--network")
    owner.run("rule", "add", "git push --dry-run")
    assert permit("git -C . push").why_ask
    assert not permit("git push --dry-run origin").why_ask
    rules.remember(permit("cd . && git push").exact_rule())
    assert not permit("cd . && git push").why_ask


def test_exact_rules_whole_lines_and_rules_of_one_root_hold_too(owner, permit):
    (shop := owner.folder / "shop").mkdir()
    owner.run("setup", shop, "--yes", "--access", "work", "--connect", "codex")
    owner.run("rule", "add", "make", "--exact", "--ask")
    owner.run("rule", "add", "dump | upload", "--shell", "--ask")
    owner.run("rule", "add", "npm publish", "--root", shop, "--ask")
    held = ["true && make 2>&1 | tail", "cd . ; dump|upload", "cd ../shop && npm publish"]
    assert [line for line in [*held, "make test; dump", "npm publish"] if permit(line).why_ask] == held


def test_a_running_line_ends_when_such_a_rule_is_added(owner, permit):
    running = permit("sleep 60; sh deploy.sh")
    owner.run("rule", "add", "sh deploy.sh", "--ask")
    assert (running.still_holds(), running.approved().still_holds()) == (False, True)


@pytest.mark.parametrize("piece", ["$(", "'\"", "a=", "{a,b}", "`", "\\", "a b\n", "*["])
def test_the_longest_line_is_read_to_its_end(owner, permit, piece):
    owner.run("rule", "add", "sh deploy.sh", "--ask")
    assert permit(piece * (31_000 // len(piece)) + " \nsh deploy.sh").why_ask
