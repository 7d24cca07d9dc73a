"""What the owner configures for git while a command runs stays, and ends no command."""

import os

import psutil
import pytest

from tests.support.files import put
from tests.support.processes import eventually
from tools.git import config
from tools.sandbox import late_mounts

pytestmark = pytest.mark.needs("landlock", "bwrap")

SETTINGS = {
    "user.signingkey": "ABCD1234",
    "core.sshCommand": "ssh -i work",
    "credential.helper": "store",
    "core.hooksPath": "own-hooks",
}
ASLEEP = "touch up; read"
BUSY = "while sleep 0.01; do echo x > $TMPDIR/log; done & touch up; read; kill $!"


@pytest.fixture
def unwitnessed(sh):
    sh.server.configure(witness_commands=False)
    yield sh
    sh.server.configure(witness_commands=True)


@pytest.fixture
def shell(request, template):
    return request.getfixturevalue(request.param)


def begin(sh, line):
    reply = sh(line, yield_time_ms=0)
    eventually((sh.folder / "up").exists)
    return reply


def finish(sh, reply):
    reply = sh.go_on(reply, chars="\n")
    assert (reply["exit_code"], reply.get("ended_by")) == (0, None), reply
    return reply


def flagged(sh):
    return sh.server.sql("SELECT client_name, path, reverted FROM tools_flaggedfile ORDER BY path")


def await_looks(sh):
    """Wait until the guard has looked three more times. It touches its record after each."""
    [record] = sh.server.home.glob("sandbox/guard-*")
    for _ in range(3):
        os.utime(record, (0, 0))
        eventually(lambda: record.stat().st_mtime)


def configure(sh, at):
    for key, value in SETTINGS.items():
        sh.git("config", key, value, at=at)


def settings_in(sh, at):
    return {key: sh.git("config", "--default", "", key, at=at).strip() for key in SETTINGS}


def clone_with_a_hook(sh, name):
    sh.git("clone", ".", name)
    return put(sh.folder / name / ".git/hooks/pre-commit", "mine")


@pytest.mark.parametrize(
    ("shell", "line"),
    [("sh", ASLEEP), ("sh", BUSY), ("unwitnessed", ASLEEP), ("fallback", ASLEEP)],
    indirect=["shell"],
    ids=["asleep", "busy", "unwitnessed", "landlock"],
)
def test_the_owners_settings_hooks_and_clones_stay(shell, line):
    shell.repository(**{"own-hooks/pre-push": "mine"})
    shell.repository(nested := shell.folder / "nested")
    reply = begin(shell, line)
    await_looks(shell)
    for at in (shell.folder, nested):
        configure(shell, at)
    hooks = [clone_with_a_hook(shell, "clone"), clone_with_a_hook(shell, "inner"), shell.folder / "own-hooks/pre-push"]
    await_looks(shell)
    assert "reverted" not in finish(shell, reply).get("note", "")
    assert settings_in(shell, shell.folder) == settings_in(shell, nested) == SETTINGS
    assert [hook.read_bytes() for hook in hooks] == [b"mine"] * 3
    assert {(client, reverted) for client, _, reverted in flagged(shell)} <= {("", False)}
    assert bool(flagged(shell)) == (line == BUSY)


@pytest.mark.parametrize("shell", ["sh", "unwitnessed"], indirect=True)
def test_a_file_that_the_owner_replaces_is_sealed_again_with_the_hooks_that_it_names(shell):
    shell.repository(**{"own-hooks/pre-push": "mine"})
    put(shell.folder / "own-hooks/.env", "dummy-secret")
    tries = "git config core.fsmonitor planted; echo planted > own-hooks/pre-push; cat own-hooks/.env; true"
    reply = begin(shell, f"{BUSY}; {tries}")
    configure(shell, shell.folder)
    await_looks(shell)
    children = psutil.Process(shell.server.process.pid).children()
    [inside] = filter(None, (late_mounts.first_process(child.pid) for child in children))
    is_drafted = shell.server.sql("SELECT witness_commands FROM tools_workbenchsettings") == [(1,)]
    for name in [".git/config"] if is_drafted else [".git/config", "own-hooks"]:
        assert os.statvfs(f"/proc/{inside.pid}/root{shell.folder}/{name}").f_flag & os.ST_RDONLY
    assert "dummy-secret" not in finish(shell, reply)["output"]
    assert "fsmonitor" not in shell.git("config", "--list")
    assert settings_in(shell, shell.folder) == SETTINGS
    assert (shell.folder / "own-hooks/pre-push").read_bytes() == b"mine"


def test_only_the_commands_own_settings_leave_a_repository_that_both_configure(sh):
    reply = begin(sh, f"git init -q new; git -C new config core.fsmonitor planted; {BUSY}")
    await_looks(sh)
    configure(sh, new := sh.folder / "new")
    hook = put(new / ".git/hooks/pre-commit", "mine")
    assert "new/.git/config" in finish(sh, reply)["note"]
    assert "planted" not in sh.git("config", "--list", at=new)
    assert (settings_in(sh, new), hook.read_bytes()) == (SETTINGS, b"mine")


def test_a_change_is_undone_whole_after_the_guard_has_edited_it(sh):
    reply = sh("git init -q new; git -C new config core.fsmonitor planted; echo planted > new/.git/hooks/pre-commit")
    assert "reverted" in reply["note"]
    assert sh.client.call("undo_patch", change_id=reply["change_id"]).json["ok"]
    assert not (sh.folder / "new").exists()


def test_after_a_crash_only_what_the_command_wrote_is_taken_back(sh):
    port = sh.server.url.rpartition(":")[2]
    sh.repository()
    begin(sh, f"git init -q new; git -C new config core.fsmonitor planted; {BUSY}")
    await_looks(sh)
    sh.server.kill()
    for at in (sh.folder, sh.folder / "new"):
        configure(sh, at)
    hook = clone_with_a_hook(sh, "clone")
    sh.server.start(port)
    assert "planted" not in sh.git("config", "--list", at=sh.folder / "new")
    assert settings_in(sh, sh.folder) == settings_in(sh, sh.folder / "new") == SETTINGS
    assert hook.read_bytes() == b"mine"


@pytest.mark.parametrize("shell", ["unwitnessed", "fallback"], indirect=True)
def test_where_nobody_can_tell_it_is_set_aside_and_the_owner_restores_it(shell):
    shell.repository()
    reply = begin(shell, BUSY)
    hook = clone_with_a_hook(shell, "clone")
    hook.chmod(0o750)
    clone, process = shell.folder / "clone", reply["session_id"]
    with (clone / ".git/config").open("a", encoding="utf-8") as file:
        file.write("# A remark.\n")
    configure(shell, clone)
    finish(shell, reply)
    assert (hook.exists(), settings_in(shell, clone)["core.sshCommand"]) == (False, "")
    assert b"# A remark." in (clone / ".git/config").read_bytes()
    assert shell.server.run("processes", "restore", process).stdout.split() == [f"{clone}/.git/config", str(hook)]

    shell.git("config", "user.name", "Later", at=clone)
    (shell.folder / "up").unlink()
    reply = begin(shell, BUSY)
    shell.server.run("processes", "restore", process, clone / ".git/config")
    [(pk,)] = shell.server.sql("SELECT id FROM tools_flaggedfile WHERE path = ?", str(hook))
    assert "restore it" in shell.server.admin.get(f"tools/flaggedfile/{pk}/change/")
    shell.server.admin.post(f"tools/flaggedfile/{pk}/do/restore/", shell.server.admin.form("tools/flaggedfile/"))
    finish(shell, reply)
    assert (settings_in(shell, clone), shell.git("config", "user.name", at=clone)) == (SETTINGS, "Later\n")
    assert (hook.read_bytes(), hook.stat().st_mode & 0o777) == (b"mine", 0o750)
    assert "is set aside" in shell.server.run("processes", "restore", process, hook, check=False).stderr


@pytest.mark.parametrize("shell", ["sh", "unwitnessed", "fallback"], indirect=True)
@pytest.mark.parametrize("size", [2 * 1024**2, config.MAX_BYTES + 1])
def test_a_large_configuration_is_the_owners_to_edit(shell, size):
    shell.repository()
    with (shell.folder / ".git/config").open("ab") as file:
        file.write(b"# " + b"x" * size + b"\n")
    reply = begin(shell, BUSY)
    shell.git("config", "user.name", "Mine")
    finish(shell, reply)
    assert (shell.folder / ".git/config").stat().st_size > size
    assert shell.git("config", "user.name") == "Mine\n"


@pytest.mark.parametrize("size", [2 * 1024**2, config.MAX_BYTES + 1])
def test_padding_hides_no_setting(either, size):
    pad = f"head -c {size} /dev/zero | tr '\\0' '#'; printf '\\n[core]\\nfsmonitor = planted\\n'"
    assert "reverted" in either(f"git init -q new; ({pad}) >> new/.git/config")["note"]
    assert "planted" not in either.git("config", "--list", at=either.folder / "new")


@pytest.mark.parametrize("shell", ["sh", "unwitnessed", "fallback"], indirect=True)
@pytest.mark.parametrize("comes_back", [False, True])
def test_a_root_that_is_renamed_meanwhile_loses_nothing(shell, comes_back):
    shell.repository()
    configure(shell, shell.folder)
    hook, away = put(shell.folder / ".git/hooks/pre-commit", "mine"), shell.folder.with_name("away")
    reply = begin(shell, BUSY)
    shell.folder.rename(away)
    await_looks(shell)
    if comes_back:
        away.rename(shell.folder)
    else:
        shell.repository()
        configure(shell, shell.folder)
        put(hook, "mine")
    await_looks(shell)
    finish(shell, reply)
    assert (settings_in(shell, shell.folder), hook.read_bytes(), flagged(shell)) == (SETTINGS, b"mine", [])
    assert "Traceback" not in shell.server.logs()


@pytest.mark.parametrize("shell", ["sh", "unwitnessed"], indirect=True)
def test_other_roots_and_nested_repositories_are_guarded_as_the_workdirs_is(shell, tmp_path):
    shell.repository()
    places = [shell.folder / "nested", shell.folder / "node_modules/linked", tmp_path / "other"]
    for name in "abcd":  # With so many, the mounts are left to a witness.
        shell.git("init", name)
    for place in places:
        shell.repository(place)
        put(place / ".env", "dummy-secret")
    shell.server.add_root(tmp_path / "other")
    tries = ["echo x >> {}/.git/config", "echo x > {}/.git/hooks/pre-commit", "grep dummy-secret {}/.env"]
    tries += ["git -C {} config core.fsmonitor planted", "mv {0}/.git {0}/old"]
    assert shell.can(*(each.format(place) for each in tries for place in places)) == []
    shell.out("\n".join(f"git -C {place} commit --allow-empty -m Second" for place in places))


def test_each_of_many_repositories_is_mounted_before_the_first_write_and_again_after_the_owners(sh):
    """A program can swap a path after the witness has read it, but it cannot get past a mount."""
    for name in "abcdefgh":
        sh.git("init", name)
    mounts = [line.split() for line in sh.out("touch first; cat /proc/self/mountinfo").splitlines()]
    read_only = {fields[4] for fields in mounts if fields[5].startswith("ro,")}
    assert read_only >= {f"{sh.folder}/{name}/.git/{part}" for name in "abcdefgh" for part in ("config", "hooks")}

    reply = begin(sh, f"{BUSY}; grep -q '/h/.git/config ro,' /proc/self/mountinfo")
    configure(sh, sh.folder / "h")
    await_looks(sh)
    finish(sh, reply)
    assert settings_in(sh, sh.folder / "h") == SETTINGS
    assert "Traceback" not in sh.server.logs()


def test_what_the_witness_does_not_see_being_planted_is_taken_back_too(sh):
    planted = "[core]\nfsmonitor = planted\n"
    put(sh.folder / "prepared/config", planted)
    sh.out(
        "mkdir prepared/objects prepared/refs; echo 'ref: refs/heads/main' > prepared/HEAD\n"
        "mkdir venv; touch venv/pyvenv.cfg\n"
        "for at in node_modules/a venv/a; do git init -q $at; git -C $at config core.fsmonitor planted; done\n"
        "rm venv/pyvenv.cfg"
    )
    for name in ("prepared/config", "node_modules/a/.git/config", "venv/a/.git/config"):
        assert b"planted" not in (sh.folder / name).read_bytes()


def test_a_command_that_has_written_nothing_causes_no_notice_however_busy(sh):
    sh.repository()
    for line, notices in (("true", 0), ("echo > /dev/null", 1)):
        reply = sh(f"{line}; while sleep 0.01; do true; done & read; kill $!", yield_time_ms=0)
        await_looks(sh)
        sh.git("config", "core.editor", f"editor{notices}")
        finish(sh, reply)
        assert flagged(sh) == [("", f"{sh.folder}/.git/config", False)] * notices
    assert "If you changed it yourself, all is well" in sh.server.admin.get("")


def test_what_a_command_adds_to_the_owners_new_clone_goes_and_the_owners_work_stays(sh):
    sh.repository()
    planting = "git -C clone config core.fsmonitor planted; echo planted | tee clone/.git/hooks/pre-{commit,push}"
    reply = begin(sh, f"{BUSY}; {planting}")
    hook = clone_with_a_hook(sh, "clone")
    configure(sh, clone := sh.folder / "clone")
    before = (clone / ".git/config").read_bytes()
    assert "reverted" in finish(sh, reply)["note"]
    assert ((clone / ".git/config").read_bytes(), hook.read_bytes()) == (before, b"mine")
    assert not hook.with_name("pre-push").exists()


@pytest.mark.parametrize("shell", ["sh", "unwitnessed", "fallback"], indirect=True)
def test_a_second_command_cannot_plant_again_what_was_there_at_its_start(shell):
    planting = "echo planted > new/.git/hooks/pre-commit"
    first = begin(shell, f"git init -q new; {planting}; {ASLEEP}")
    second = shell(f"read; {planting}; true", yield_time_ms=0)
    finish(shell, first)
    finish(shell, second)
    assert not (shell.folder / "new/.git/hooks/pre-commit").exists()


@pytest.mark.parametrize("shell", ["sh", "unwitnessed", "fallback"], indirect=True)
def test_what_is_planted_before_a_sleep_is_not_taken_for_the_owners(shell):
    reply = begin(shell, f"git init -q new; git -C new config core.fsmonitor planted; {ASLEEP}")
    await_looks(shell)
    shell.git("config", "user.name", "Mine", at=shell.folder / "new")
    (shell.folder / "new").rename(moved := shell.folder / "moved")
    await_looks(shell)
    finish(shell, reply)
    assert "planted" not in shell.git("config", "--list", at=moved)
    assert shell.git("config", "user.name", at=moved) == "Mine\n"


def test_a_hook_in_a_folder_that_cannot_be_listed_is_found(either):
    either.out("git init -q new; cd new/.git; echo planted > hooks/pre-commit; chmod 111 hooks")
    assert not (either.folder / "new/.git/hooks/pre-commit").exists()
