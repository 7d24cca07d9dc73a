"""Clients of the workbench. Each remembers what it was told, and holds the bridge to it."""

from collections import Counter
from contextlib import suppress

from tests.soak.plan import dice
from tests.soak.stage import SOURCES, Cut

STATED_LIMITS = ("busy", "too_many_processes")
MAX_TRIES = 100


class Refused(AssertionError):
    def __init__(self, tool, reply):
        super().__init__(f"{tool} was refused: {reply.text}")
        self.reply = reply


class Actor:
    REST = 2
    """The most seconds that it rests between acts, while the server is being killed."""

    def __init__(self, stage, name):
        self.stage, self.name, self.dice = stage, name, dice(name)

    def act(self):
        raise NotImplementedError

    def check_after_restart(self):
        """Before any client has called the new server."""

    def check_at_end(self):
        """With the server up, and every client at rest."""

    def once(self, tool, /, *, accept=(), **arguments):
        reply = self.stage.call(self.name, tool, **arguments)
        if reply.is_error and reply.code not in accept:
            raise Refused(tool, reply)
        return reply

    def insist(self, tool, /, *, accept=(), **arguments):
        """Repeat a call that is safe to repeat, until it is answered."""
        for _ in range(MAX_TRIES):
            with suppress(Cut):
                reply = self.once(tool, accept=(*accept, *STATED_LIMITS), **arguments)
                if not reply.is_error or reply.code in accept:
                    return reply
                self.stage.count(f"refusals with {reply.code}")
        raise AssertionError(f"{tool} was never answered.")


class Reader(Actor):
    def act(self):
        number = self.dice.randrange(SOURCES)
        assert f"1\tneedle-{number}-\n" in self.insist("read", paths=[f"src/{number}.txt"]).text


class Searcher(Actor):
    REST = 10

    def act(self):
        number = self.dice.randrange(SOURCES)
        query = self.dice.choice([{"text": f"needle-{number}-"}, {"pattern": f"{number}.txt"}])
        [hit] = self.insist("find", path="src", **query).text.splitlines()
        assert f"src/{number}.txt" in hit


class Patcher(Actor):
    """Each patch adds its number to eight files, and would apply again if the bridge let it. Some add a file too."""

    FILES = [f"{letter}.log" for letter in "abcdefgh"]

    def __init__(self, stage, name):
        super().__init__(stage, name)
        self.folder = stage.project / name
        self.folder.mkdir()
        for file in self.FILES:
            (self.folder / file).write_text("end\n", encoding="utf-8")
        self.standing, self.number, self.acknowledged = [], 0, 0
        self.changes = {}
        self.possible = [[]]

    def act(self):
        if self.standing and self.dice.random() < 0.25:
            self.undo()
        else:
            self.patch()

    def patch(self):
        self.number += 1
        parts = [f"*** Update File: {self.name}/{file}\n@@\n+{self.number}\n end\n" for file in self.FILES]
        if self.number % 2 == 0:
            parts.insert(4, f"*** Add File: {self.name}/{self.number}.new\n+new\n")
        text = f"*** Begin Patch\n{''.join(parts)}*** End Patch\n"
        reply = self._change([*self.standing, self.number], "apply_patch", patch=text).json
        self.changes[self.number] = reply["change_id"]
        self.acknowledged += 1
        if reply.get("deduplicated"):
            self.stage.count("repeated patches recognised")

    def undo(self):
        change_id = self.changes[self.standing[-1]]
        self._change(self.standing[:-1], "undo_patch", change_id=change_id, accept=["already_undone"])

    def is_half_written(self):
        first, last = ((self.folder / self.FILES[index]).stat().st_size for index in (0, -1))
        return first != last

    def check_files(self):
        found = {file.name: file.read_text(encoding="utf-8") for file in self.folder.iterdir()}
        assert found in map(self._files, self.possible), f"{self.name} should hold one of {self.possible}: {found}"

    check_after_restart = check_files

    def check_at_end(self):
        self.check_files()
        query = "SELECT id, undone_at FROM tools_change WHERE client_name = ? AND cause = 'patch'"
        rows = self.stage.bridge.sql(query, self.name)
        expected = {change: number in self.standing for number, change in self.changes.items()}
        assert {str(pk): not undone for pk, undone in rows} == expected, f"{self.name}'s changes are misrecorded."

    def _change(self, after, tool, **arguments):
        self.possible = [self.standing, after]
        try:
            reply = self.insist(tool, **arguments)
            self.standing = after
            return reply
        finally:
            self.possible = [self.standing]
            self.check_files()

    def _files(self, numbers):
        logs = dict.fromkeys(self.FILES, "".join(f"{number}\n" for number in numbers) + "end\n")
        return logs | {f"{number}.new": "new\n" for number in numbers if number % 2 == 0}


class Runner(Actor):
    """Each run of its command leaves a file of its own."""

    def __init__(self, stage, name):
        super().__init__(stage, name)
        self.possible_runs = []

    def act(self):
        number = len(self.possible_runs)
        self.possible_runs.append({0})
        try:
            reply = self.once("exec_command", cmd=f"mktemp ran/{self.name}-{number}.XXXXXX", accept=STATED_LIMITS)
        except Cut:
            self.possible_runs[number] = {0, 1}
            return
        if reply.is_error:
            self.stage.count(f"refusals with {reply.code}")
        else:
            assert reply.json.get("exit_code", 0) == 0, reply.text
            self.possible_runs[number] = {1} if "exit_code" in reply.json else {0, 1}

    def check_at_end(self):
        runs = Counter(file.stem for file in (self.stage.project / "ran").glob(f"{self.name}-*"))
        for number, possible in enumerate(self.possible_runs):
            assert runs[f"{self.name}-{number}"] in possible, f"Command {number} of {self.name} ran wrongly: {runs}"


class Lingerer(Actor):
    """Its command never ends by itself, and has a child that leaves its session."""

    def act(self):
        with suppress(Cut):
            if session := self.begin(yield_time_ms=self.dice.randrange(2000)):
                self.once("write_stdin", session_id=session, kill=True, accept=["session_not_found"])

    def begin(self, **arguments):
        reply = self.once("exec_command", cmd="sh linger.sh", accept=STATED_LIMITS, **arguments)
        return None if reply.is_error else reply.json["session_id"]
