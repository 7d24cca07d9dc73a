"""Two clients and the owner work in one repository at random, with servers running, and with undos and redos.

Each line that anyone writes is a word of its own, such as `owner-17`, so that every byte can be traced to its writer.
`STEPS` and `SEEDS` in the environment make a longer run.
"""

import json
import os
import random
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import pytest

from tests.support.files import put, tree
from tests.tools.witness.conftest import settled

pytestmark = [pytest.mark.slow, pytest.mark.needs("landlock", "bwrap"), pytest.mark.timeout(600)]

STEPS, SEEDS = int(os.environ.get("STEPS", 120)), int(os.environ.get("SEEDS", 3))
SERVER = (
    'exec 3>> {name}.log; echo ready; while read -r line; do eval "$line"; echo "$line" | cksum >&3; echo done; done'
)
REFUSALS = {"file_changed", "already_undone", "change_not_found", "protected_path", "nothing_to_undo"}
WORD = re.compile(rb"(?:owner|anna|bert)-\d+")


@dataclass
class Work:
    """What one patch or command is seen to have done, from outside the bridge."""

    paths: set = field(default_factory=set)
    added: set = field(default_factory=set)
    removed: set = field(default_factory=set)


class Repository:
    def __init__(self, sh, seed):
        self.sh, self.chance, self.numbers = sh, random.Random(seed), count()
        self.clients = {name: sh.server.client() for name in ("anna", "bert")}
        self.servers, self.changes, self.happened = {}, [], Counter()
        self.last_file = None
        self.removed_by_clients, self.commits, self.staged = set(), [], set()
        files = {name: "".join(f"{self.word('owner')}\n" for _ in range(20)) for name in ("a", "b", "src/c", "src/d")}
        sh.repository(**files, **{".gitignore": "data/\n*.log\n"})
        put(sh.folder / "data/rows", f"{self.word('owner')}\n")
        self.log = (sh.folder / "owner.log").open("ab", buffering=0)

    def word(self, writer):
        return f"{writer}-{next(self.numbers)}"

    def files(self):
        return {
            name: data for name, data in tree(self.sh.folder).items() if isinstance(data, bytes) and not is_gits(name)
        }

    def some_file(self):
        names = sorted(name for name in self.files() if not name.endswith((".log", ".gitignore")))
        if self.last_file not in names or self.chance.random() < 0.3:  # Mostly, all want the same file.
            self.last_file = self.chance.choice(names) if names else None
        return self.last_file

    def new_name(self):
        return self.chance.choice(("", "src/", "data/")) + f"new{next(self.numbers)}"

    def index(self):
        return set(self.sh.git("ls-files").split())

    def owner_saves(self):
        name = self.some_file() if self.chance.random() < 0.7 else None
        path = self.sh.folder / (name or self.new_name())
        lines = path.read_bytes().splitlines(keepends=True) if name else []
        lines.insert(self.chance.randint(0, len(lines)), f"{self.word('owner')}\n".encode())
        if self.chance.random() < 0.5:
            put(path, b"".join(lines))
        else:
            put(path.with_name("draft"), b"".join(lines)).rename(path)

    def owner_deletes(self):
        if name := self.some_file():
            (self.sh.folder / name).unlink()

    def owner_stages(self):
        name = f"staged{next(self.numbers)}"
        put(self.sh.folder / name, f"{self.word('owner')}\n")
        self.sh.git("add", name)
        self.staged.add(name)

    def owner_commits(self):
        self.sh.git("commit", "-a", "--allow-empty", "-m", "Mine")
        self.commits.append(self.sh.git("rev-parse", "HEAD").strip())
        self.staged &= self.index()

    def owner_collects_garbage(self):
        self.sh.git("gc", "-q", "--prune=now")

    def line_for(self, name):
        file, word, new = self.some_file() or "missing", self.word(name), self.new_name()
        return self.chance.choice(
            [
                *[f"sed -i '{self.chance.randint(1, 20)}i {word}' {file}"] * 6,
                f"sed -i '{self.chance.randint(1, 20)}s/.*/{word}/' {file}",
                f"echo {word} >> {file}",
                f"echo {word} > {file}",
                f"mkdir -p src data; echo {word} > {new}",
                f"mkdir -p src data; mv {file} {new}",
                f"rm {file}",
                self.chance.choice(("rm -rf src", "git clean -fdxq -e '*.log' -- data")),
                f"git add -A; git commit -qm {name}",
                f"git add {file}; git commit -qm {name} {file}",
                f"git branch {name}{next(self.numbers)}",
            ]
        )

    def observing(self, work, action):
        before, result = self.files(), action()
        after = self.files()
        work.paths |= {name for name in {*before, *after} if before.get(name) != after.get(name)}
        for name in work.paths:
            work.added |= words_in([after.get(name, b"")]) - words_in([before.get(name, b"")])
        gone = words_in(before.values()) - words_in(after.values())
        work.removed |= gone
        self.removed_by_clients |= gone
        self.staged &= self.index()
        return result

    def client_patches(self, name):
        work, file = Work(), self.some_file()
        if old := file and WORD.findall(self.files()[file]):
            line = self.chance.choice(old).decode()
            edit = {"paths": [str(self.sh.folder / file)], "old": f"{line}\n", "new": f"{line}\n{self.word(name)}\n"}
            self.check(name, work, self.observing(work, lambda: self.clients[name].call("edit", **edit).json))

    def client_runs(self, name):
        work, line = Work(), self.line_for(name)
        self.check(name, work, self.observing(work, lambda: self.sh(line, client=self.clients[name])))

    def client_serves(self, name):
        client = self.clients[name]
        if name not in self.servers:
            work, line = Work(), SERVER.format(name=self.word("server"))
            self.servers[name] = work, self.observing(work, lambda: self.sh.until_it_reads(line, client=client))
        work, session = self.servers[name]

        def type_a_line():
            said = self.sh.go_on(session, client, chars=f"{self.line_for(name)}\n", yield_time_ms=0)["output"]
            while "done" not in said:
                said += self.sh.go_on(session, client, yield_time_ms=20)["output"]
            settled(self.sh.server)

        self.observing(work, type_a_line)

    def client_stops(self, name):
        if name in self.servers:
            work, session = self.servers.pop(name)
            self.check(name, work, self.sh.go_on(session, self.clients[name], kill=True))

    def check(self, name, work, reply):
        """A change holds only its own work, and all that it removed."""
        assert reply["ok"], reply
        if "change_id" not in reply:
            assert not work.paths, (work, reply)
            return
        self.changes.append((name, reply["change_id"]))
        shown = json.loads(self.sh.server.run("changes", "show", reply["change_id"], "--json").stdout)
        listed = {path for path in self.sh.files(shown) if not is_gits(path) and path not in ("src", "data")}
        assert listed <= work.paths, (work, shown)
        rows = shown["diff"].encode().splitlines()
        assert words_in(row for row in rows if row.startswith(b"+")) <= work.added | work.removed, (work, shown)
        owners = {word for word in work.removed if word.startswith(b"owner")}
        assert owners <= words_in(row for row in rows if row.startswith(b"-")), (work, shown)

    def someone_undoes(self):
        if not self.changes:
            return
        name, change_id = self.chance.choice(self.changes[-6:])
        since, skips = self.chance.random() < 0.25, self.chance.random() < 0.25
        before, status = self.files(), self.sh.git("status", "--porcelain", "--branch")
        if name != "owner" and self.chance.random() < 0.6:
            reply = self.clients[name].call("undo_patch", change_id=change_id, since=since, skip_conflicts=skips)
            assert reply.json["ok"] or reply.code in REFUSALS, reply.json
            is_done, undo_id = reply.json["ok"], reply.json.get("undo_id")
        else:
            flags = [flag for flag, is_on in (("--since", since), ("--skip-conflicts", skips)) if is_on]
            done = self.sh.server.run("undo", change_id, *flags, check=False)
            name, is_done = "owner", done.returncode == 0
            undo_id = next(iter(re.findall(r"undo (\d+)` takes this back", done.stdout)), None)
        if undo_id:
            self.changes.append((name, undo_id))
        self.happened["undone" if is_done else "refused"] += 1
        if not is_done:
            assert (self.files(), self.sh.git("status", "--porcelain", "--branch")) == (before, status)
        # Only a redo can remove a word of the owner's, and only one that a client had removed, which it keeps.
        gone = {word for word in words_in(before.values()) - words_in(self.files().values()) if b"owner" in word}
        assert gone <= self.removed_by_clients
        if gone:
            assert gone <= words_in([self.sh.server.run("changes", "show", undo_id).stdout.encode()])
        lost = {name for name in self.staged - self.index() if (self.sh.folder / name).exists()}
        assert not lost

    def step(self):
        name = self.chance.choice(sorted(self.clients))
        weights = {
            self.owner_saves: 6,
            self.owner_deletes: 0.5,
            self.owner_stages: 1,
            self.owner_commits: 1,
            self.owner_collects_garbage: 0.3,
            self.client_patches: 2,
            self.client_runs: 5,
            self.client_serves: 7,
            self.client_stops: 2,
            self.someone_undoes: 7,
        }
        [action] = self.chance.choices(list(weights), list(weights.values()))
        self.log.write(f"{self.word('owner')}\n".encode())
        print(action.__name__, name)
        action(*[name] if action.__name__.startswith("client") else [])
        self.happened["steps"] += 1
        assert (self.sh.folder / "owner.log").read_bytes().count(b"\n") == self.happened["steps"]
        assert set(self.commits) <= set(self.sh.git("rev-list", "HEAD").split())
        checked = subprocess.run(["git", "fsck", "--strict", "--no-dangling"], cwd=self.sh.folder, capture_output=True)
        assert (checked.returncode, checked.stdout, checked.stderr) == (0, b"", b"")


def is_gits(name):
    return name == ".git" or name.startswith(".git/")


def words_in(contents):
    return {word for content in contents for word in WORD.findall(content)}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_nothing_of_the_owners_is_lost_each_change_is_its_own_and_git_stays_sound(sh, seed):
    repository = Repository(sh, seed)
    with repository.log:
        try:
            for _ in range(STEPS):
                repository.step()
        finally:
            for name in list(repository.servers):
                repository.client_stops(name)
    assert repository.happened["undone"] > STEPS / 20, repository.happened
