"""Whatever a command destroys, and by whichever call, comes back, or the command is stopped or put to the owner."""

import hashlib
import os
import random
import shlex
import sys

import psutil
import pytest

from tests.support.files import put, tree
from tests.support.processes import eventually
from tests.tools.changes.trees import exactly

pytestmark = pytest.mark.needs("landlock", "bwrap")

MEGABYTE = 1024**2


def python(source):
    return shlex.join(["python3", "-c", f"import ctypes, mmap, os, socket, struct\n{source}"])


WAYS = {
    "a link to a file": "ln -s a/one l; echo x > l",
    "a link to a folder, and back out": "ln -s a/deep l; echo x > l/../one",
    "an absolute link that dangles": 'ln -s "$PWD/a/new" /tmp/l$$; echo x > /tmp/l$$',
    "a descriptor that is opened again": "exec 3< a/one; echo x > /dev/fd/3; echo y > /proc/self/cwd/two",
    "a new hard link": "ln a/one l; echo x > l; rm l",
    "an old hard link": "echo x > twin",
    "a hard link in a cache": "mkdir .tox; ln a/one .tox/l; echo x > .tox/l; rm -r .tox",
    "a move into a cache": "mkdir __pycache__; mv a __pycache__; rm -r __pycache__",
    "a renamed folder": "mv a b; echo x > b/deep/three; mkdir a",
    "a file that is renamed while it is open": "exec 3>> two; mv two moved; sleep 0.1; echo x >&3",
    "modes": "chmod 600 two; chmod -R go-rx a",
    "a marker of a cache": "touch a/CACHEDIR.TAG a/pyvenv.cfg; echo a > .gitignore; rm -r a",
    "a new rule that ignores a folder": "echo build > .gitignore; sleep 0.02; rm -r build",
    "a file and a folder that are shut": "echo x > a/one; chmod 0 a/one a; sleep 0.1; chmod 700 a; rm -f a/one",
    "a pipe in a file's place": "rm two; mkfifo two",
    "a socket in a file's place": "rm two; " + python("socket.socket(socket.AF_UNIX).bind('two')"),
    "truncate": python("os.truncate('two', 1)"),
    "fchmod": python("os.fchmod(os.open('two', os.O_RDONLY), 0o600)"),
    "a mapping that outlasts its descriptor": python(
        "import time; c = ctypes.CDLL(None); c.mmap.restype = ctypes.c_void_p; d = os.open('two', os.O_RDWR)\n"
        "m = c.mmap(None, 3, 3, 1, d, 0); os.close(d); time.sleep(0.2); ctypes.memmove(m, b'new', 3)"
    ),
    "a descriptor that waits in a socket": python(
        "import time; a, b = socket.socketpair(); d = os.open('two', os.O_WRONLY); socket.send_fds(a, [b'x'], [d])\n"
        "os.close(d); time.sleep(0.2); os.write(socket.recv_fds(b, 1, 1)[1][0], b'new')"
    ),
    "a large file whose times are set later": "head -c 11M /dev/zero > two; sleep 0.1; ln two l; rm l; "
    + python("os.utime('two', (1, 1))"),
    "openat2": python(
        "how = struct.pack('QQQ', os.O_WRONLY | os.O_TRUNC, 0, 0x10)\n"
        "assert ctypes.CDLL(None).syscall(437, os.open('a', os.O_PATH), b'/../one', how, 24) > 0"
    ),
    "an exchange": python("assert ctypes.CDLL(None).renameat2(-100, b'a', -100, b'two', 2) == 0"),
    "a file with no name": python(
        "d = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(d, b'x')\n"
        "os.link(f'/proc/self/fd/{d}', 'named', src_dir_fd=d, follow_symlinks=True)"
    ),
    "an undumpable process": python("ctypes.CDLL(None).prctl(4, 0); os.unlink('one', dir_fd=os.open('a', 0))"),
    "a name that is not Unicode": python("os.rename('two', b'\\xff\\n')"),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_change_a_file_is_undone(sh, way):
    for name in ("a/one", "two", "a/deep/three", "build/make.sh"):
        put(sh.folder / name, name)
    os.link(sh.folder / "a/deep/three", sh.folder / "twin")
    before, reply = exactly(sh.folder), sh(WAYS[way])
    assert (reply["exit_code"], reply.get("note")) == (0, None), reply
    assert exactly(sh.folder) != before
    sh.undo(reply)
    assert exactly(sh.folder) == before


OPERATIONS = (
    *("echo $RANDOM > {}", "echo $RANDOM >> {}", "rm -rf {}", "mkdir -p {}", "mv {} {}", "cp -a {} {}", "ln {} {}"),
    *("ln -sfr {} {}", "chmod u+x {}", "sed -i s/1/2/ {}", "truncate -s 2 {}", "tar cf - {} | tar xf - -C {}"),
    "head -c 1100000 /dev/urandom > {}",
)


@pytest.mark.parametrize("seed", range(3))
def test_random_lines_are_undone_and_redone_exactly(sh, seed):
    chance = random.Random(seed)

    def operation():
        paths = ["/".join(chance.choices("abc", k=chance.choice((1, 1, 2, 2, 3)))) for _ in range(2)]
        return chance.choice(OPERATIONS).format(*paths)

    for name in ("a/a", "a/b/c", "b/c", "c"):
        put(sh.folder / name, name)
    for _ in range(8):
        line = "; ".join(operation() for _ in range(12))
        before, reply = exactly(sh.folder), sh(line)
        after = exactly(sh.folder)
        assert ("change_id" in reply) == (after != before), line
        if after != before:
            undone = sh.undo(reply)
            assert exactly(sh.folder) == before, line
            sh.undo({"change_id": undone["undo_id"]})
            assert exactly(sh.folder) == after, line


@pytest.mark.parametrize(
    "line", ["rm -rf data", "git clean -fdxq", "echo x > data/app.sqlite3", "echo x > build/make.sh"]
)
def test_ignored_folders_are_covered(sh, line):
    sh.repository(**{"build/make.sh": "tracked"})
    put(sh.folder / ".gitignore", "data/\nbuild/\n")
    put(sh.folder / "data/app.sqlite3", "rows")
    before = exactly(sh.folder)
    sh.undo(sh(line))
    assert exactly(sh.folder) == before


def test_what_can_be_rebuilt_is_passed_over_in_silence(sh):
    sh.repository(**{".gitignore": "dist/\n"})
    put(sh.folder / "node_modules/left/index.js")
    reply = sh(f"rm -r node_modules; mkdir dist; touch dist/app.js; {sys._base_executable} -m venv --without-pip env")
    assert (reply["exit_code"], reply.get("change_id"), reply.get("note")) == (0, None, None)


@pytest.mark.parametrize("line", ["rm film", "echo x > film", "mv film old; gzip -1 old", "echo x > new; mv new film"])
def test_a_large_file_comes_back(sh, line):
    film = os.urandom(MEGABYTE) * 12
    put(sh.folder / "film", film)
    reply = sh(line)
    assert (reply["exit_code"], reply.get("note")) == (0, None), reply
    sh.undo(reply)
    assert tree(sh.folder) == {"film": film}


def test_a_large_file_whose_removal_failed_is_still_saved_when_it_is_written(sh):
    film = os.urandom(2 * MEGABYTE)
    put(sh.folder / "film", film)
    sh.undo(sh("rmdir film; echo x > film"))
    assert (tree(sh.folder), (sh.folder / "film").stat().st_nlink) == ({"film": film}, 1)


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_what_does_not_fit_waits_for_the_owner(sh, answer):
    sh.server.configure(undo_megabytes=2)
    put(sh.folder / "film", os.urandom(3 * MEGABYTE))
    put(sh.folder / "notes", "notes")
    waiting = sh("rm film notes")
    assert "undo has no room" in waiting["note"]
    assert sorted(tree(sh.folder)) == ["film", "notes"]
    sh.server.run(answer, waiting["approval"]["approval_id"])
    ended = sh.go_on(waiting)
    assert {"approve": "cannot be undone: film", "deny": "kept from changing"}[answer] in ended["note"]
    sh.undo(ended)
    assert sorted(tree(sh.folder)) == {"approve": ["notes"], "deny": ["film", "notes"]}[answer]


def test_a_question_is_withdrawn_with_its_command(sh):
    sh.server.configure(undo_megabytes=1)
    put(sh.folder / "film", os.urandom(2 * MEGABYTE))
    waiting = sh("rm film")
    assert sh.go_on(waiting, kill=True)["ended_by"] == "kill"
    assert sh.server.sql("SELECT state FROM hermesbridge_approval ORDER BY id DESC LIMIT 1") == [("withdrawn",)]
    assert (sh.folder / "film").exists()


def test_a_file_whose_path_is_too_long_for_undo_cannot_be_destroyed(sh):
    name, folder = "d" * 200, os.open(sh.folder, os.O_RDONLY)
    for _ in range(22):
        os.mkdir(name, dir_fd=folder)
        folder, above = os.open(name, os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(os.open("far", os.O_CREAT, dir_fd=folder))
    for line in (f"rm -r {name}", f"mv {name} short"):
        reply = sh(line)
        assert (reply["exit_code"], "File name too long" in reply["note"], "……" in reply["note"]) == (1, True, False)
    assert os.listdir(folder) == ["far"]
    os.close(folder)
    sh.out("cd /tmp; " + python(f"for _ in range(30): os.mkdir('{name}'); os.chdir('{name}')") + f"; rm -r {name}")


def test_an_extended_attribute_comes_back(sh):
    os.setxattr(put(sh.folder / "photo", "old"), "user.rating", b"5")
    sh.undo(sh("rm photo; echo new > photo"))
    assert os.getxattr(sh.folder / "photo", "user.rating") == b"5"


def test_a_key_that_a_command_made_goes_with_its_undo_and_a_masked_one_is_never_copied(sh):
    put(sh.folder / "keys/.env", "PASSWORD=dummy-secret")
    reply = sh("rm keys/.env; echo x > keys/.env; mv keys other; head -c 99 /dev/urandom | base64 > made.pem")
    key = (sh.folder / "made.pem").read_text(encoding="ascii")[:40]
    diff = sh.client.call("changes", change_id=reply["change_id"]).text
    assert (sh.files(reply), "dummy-secret" in diff, key in diff) == ({"made.pem": "add"}, False, False)
    sh.undo(reply)
    assert set(tree(sh.folder)) == {"keys", "keys/.env"}


def test_folders_nested_over_a_thousand_deep_are_undone(sh):
    reply = sh(python("for _ in range(1200): os.mkdir('d'); os.chdir('d')"))
    assert (reply["exit_code"], reply.get("note")) == (0, None), reply
    sh.undo(reply)
    assert os.listdir(sh.folder) == []


@pytest.mark.parametrize("line", ["mv app web", "mv app/build/signed.bin .", "mv app/build release"])
def test_what_a_move_takes_along_from_a_folder_that_is_passed_over_goes_back_and_forth(sh, line):
    put(sh.folder / ".gitignore", "build/\n")
    for name in ("app/main.py", "app/build/signed.bin", "app/sub/node_modules/left/index.js"):
        put(sh.folder / name, name)
    before, reply = exactly(sh.folder), sh(line)
    after, undone = exactly(sh.folder), sh.undo(reply)
    assert (exactly(sh.folder), undone.get("note")) == (before, None)
    sh.undo({"change_id": undone["undo_id"]})
    assert exactly(sh.folder) == after


def test_a_new_folder_that_gets_the_inode_of_a_removed_one_is_no_move(sh):
    put(sh.folder / ".gitignore", "build/\n")
    put(sh.folder / "old/main.py")
    reply = sh("rm -r old; mkdir new; touch new/x")
    put(sh.folder / "new/build/notes.txt", "mine")
    sh.undo(reply)
    assert sorted(tree(sh.folder)) == [".gitignore", "new", "new/build", "new/build/notes.txt", "old", "old/main.py"]


def test_a_saved_file_that_a_crash_has_lost_does_not_cost_the_rest_of_the_change(sh):
    put(sh.folder / "film", os.urandom(2 * MEGABYTE))
    put(sh.folder / "notes", "notes")
    running = sh.until_it_reads("rm film notes; echo ready; read")
    [saved] = sh.server.home.glob("witness/*/[0-9]*")
    saved.unlink()
    ended = sh.go_on(running, chars="\n")
    assert "cannot be undone: film" in ended["note"]
    sh.undo(ended)
    assert tree(sh.folder) == {"notes": b"notes"}


def test_undo_deletes_nothing_that_it_has_no_copy_of_but_a_cache(sh):
    put(sh.folder / ".gitignore", "build/\n")
    reply = sh("mkdir -p new other/__pycache__; touch new/x other/__pycache__/x.pyc")
    put(sh.folder / "new/build/notes.txt", "mine")
    assert "new/build" in sh.undo(reply)["note"]
    assert sorted(tree(sh.folder)) == [".gitignore", "new", "new/build", "new/build/notes.txt"]


def test_a_secret_that_is_destroyed_before_it_is_masked_comes_back_and_is_never_shown(sh):
    running = sh.until_it_reads("echo ready; until rm .env 2> /dev/null; do sleep 0.01; done; read")
    server = psutil.Process(sh.server.process.pid)
    server.suspend()
    try:
        put(sh.folder / "draft", "PASSWORD=dummy-secret\n").rename(sh.folder / ".env")
        eventually(lambda: not (sh.folder / ".env").exists())
    finally:
        server.resume()
    ended = sh.go_on(running, chars="\n")
    for change_id in (ended["change_id"], sh.undo(ended)["undo_id"]):
        assert "dummy-secret" not in sh.client.call("changes", change_id=change_id).text
    assert tree(sh.folder) == {".env": b"PASSWORD=dummy-secret\n"}


@pytest.mark.parametrize(
    "take",
    ["os.unlink(name)", "os.rename(name, 'taken')", "os.truncate(name, 0)", "os.open(name, os.O_WRONLY | os.O_TRUNC)"],
)
def test_files_that_the_owner_saves_while_a_command_tries_to_take_them_come_back(sh, tmp_path, take):
    source = f"""
print("ready", flush=True)
for name in map(str, range(20)):
    while True:
        try:
            {take}
            break
        except FileNotFoundError:
            pass
    print("taken", flush=True)
"""
    running = sh.until_it_reads(f"{python(source)}; read")
    for name in map(str, range(20)):
        put(tmp_path / "draft", name).rename(sh.folder / name)
        said = ""
        while "taken" not in said:
            said += sh.go_on(running, yield_time_ms=5)["output"]
    sh.undo(sh.go_on(running, chars="\n"))
    assert tree(sh.folder) == {str(n): str(n).encode() for n in range(20)}


def test_a_large_file_that_packs_well_is_kept_packed(sh):
    put(sh.folder / "table.csv", data := f"{sh.folder}\n".encode() * 200_000)
    sh.out("rm table.csv")
    [kept] = (sh.server.home / "undo/contents").glob(f"{hashlib.sha256(data).hexdigest()}*")
    assert kept.stat().st_size < len(data) / 10


def test_the_time_that_a_command_waits_for_the_owner_does_not_count(sh):
    sh.server.configure(undo_megabytes=1)
    put(sh.folder / "film", os.urandom(2 * MEGABYTE))
    waiting = sh("rm film", timeout=4)
    assert "exit_code" not in sh.go_on(waiting, yield_time_ms=4500)
    sh.go_on(waiting, kill=True)
