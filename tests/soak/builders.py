"""Clients that work in a root of their own, and take work back. Each knows what its folder held before every change."""

import os
from contextlib import contextmanager, suppress
from itertools import takewhile

from tests.soak.actors import STATED_LIMITS, Actor
from tests.soak.askers import ACTIVE, QUEUE_SECONDS, TurnGiver
from tests.soak.stage import Cut
from tests.support.model import call, say
from tests.support.processes import eventually

LOGS = [f"{letter}.txt" for letter in "abcdef"]
MAY_HAVE_RUN = ("approved", "unconfirmed")
_SESSION_ENDS = ("session_not_found", "approval_denied", "approval_lapsed")
_LINE = (
    "for f in [a-c].txt; do echo {0} >> $f; done; mv kept-* kept-{0} && sleep 0.2 && rm -rf kept-{0}/* && "
    "printf '\\0 {0}' > kept-{0}/{0}.bin && chmod 7{1}0 kept-{0} && ln -sfn kept-{0} link && "
    "for f in [d-f].txt; do echo {0} >> $f; done"
)


class Builder(Actor):
    """Runs shell lines, some of which the owner must approve, patches, and undoes: one change, several, or an undo."""

    REST = 0.3

    def __init__(self, stage, name):
        super().__init__(stage, name)
        self.folder = stage.workshops / name / "work"
        (self.folder / "kept-0").mkdir(parents=True)
        for log in LOGS:
            (self.folder / log).write_text("start\n", encoding="utf-8")
        self.number, self.newest = 0, 0
        self.possible = [self.tree()]
        """What the folder may hold. It is empty while a command or a task works there."""
        self.standing = []
        """The id of each change that stands, with what the folder held before it."""
        self.unwitnessed = set()
        self.undoing = False

    def act(self):
        if len(self.standing) > 1 and self.dice.random() < 0.5:
            self.undo(self.dice.randint(1, min(4, len(self.standing))), redo=self.dice.random() < 0.3)
        else:
            self.dice.choice([self.patch, self.run, self.run, self.ask_and_run, self.ask_and_run])()

    def patch(self):
        self.number += 1
        parts = "".join(f"*** Update File: work/{log}\n@@\n start\n+{self.number}\n" for log in LOGS)
        [before], added = self.possible, f"start\n{self.number}\n".encode()
        after = before | {log: (before[log][0], before[log][1].replace(b"start\n", added)) for log in LOGS}
        change_id = self._write(after, "patch", "apply_patch", patch=f"*** Begin Patch\n{parts}*** End Patch\n")
        self.standing.append((change_id, before))

    def undo(self, count, *, redo=False):
        """Go back by some changes, as far as one that had no witness. If that is the newest, the owner undoes it."""
        witnessed = list(takewhile(lambda each: each[0] not in self.unwitnessed, reversed(self.standing)))
        if not witnessed:
            self._have_the_owner_undo()
            return
        count = min(count, len(witnessed))
        [now], (first, before) = self.possible, self.standing[-count]
        self.undoing = True
        undo_id = self._write(before, "undo", "undo_patch", change_id=first, since=count > 1)
        self.stage.count("undos of one change" if count == 1 else "undos of several changes")
        if redo:
            self._write(now, "undo", "undo_patch", change_id=undo_id)
            self.stage.count("undos of an undo")
        else:
            del self.standing[-count:]
        self.undoing = False

    def _have_the_owner_undo(self):
        (change_id, before), self.possible = self.standing.pop(), []
        self.stage.bridge.run("undo", change_id, "--path", self.folder.parent)
        assert self.tree() == before, f"The owner's undo of {change_id} left {self.tree()}, and not {before}."
        self.possible = [before]
        self.stage.count("undos by the owner")

    def run(self):
        with self.working("command") as told, suppress(Cut):
            told |= self._end_of(self._start())
        self._check_command(told, may_run=True)

    def ask_and_run(self):
        """The owner says yes or no, or is silent until the client withdraws it."""
        [before], choice, asked = self.possible, self.dice.choice(["approve", "approve", "deny", ""]), None
        with self.working("command") as told, suppress(Cut):
            reply = self._start(network=True, yield_time_ms=self.dice.randrange(300))
            if reply["ok"]:
                asked = reply["approval"]["approval_id"]
                assert self.tree() == before, f"{asked} ran before it was answered."
                if choice:
                    self.stage.owner.answer(asked, choice)
                told |= self._end_of(reply, kill=not choice)
        state = asked and self.stage.owner.outcome(asked, choice)
        self._check_command(told, may_run=state in MAY_HAVE_RUN)
        self.stage.count(f"commands put to the owner: {state or 'cut or refused at once'}")

    @contextmanager
    def working(self, cause):
        """What the block changes, even if a kill cuts it short, must be one change. It fills in what it was told."""
        [before], self.possible, told = self.possible, [], {}
        self.number += 1
        yield told
        found, after = self._new_changes(), self.tree()
        assert list(found.values()) == [cause] * (after != before), f"{self.name}: {found}, from {before} to {after}"
        assert told.get("change_id") in (None, *found), f"{self.name} was told {told}, and has {found}."
        self.standing += [(change_id, before) for change_id in found]
        self.possible = [after]

    def runs(self):
        """How often the newest number stands in each log."""
        return [self.possible[0][log][1].split().count(str(self.number).encode()) for log in LOGS]

    def tree(self):
        def content(path):
            return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

        return {str(p.relative_to(self.folder)): (p.lstat().st_mode, content(p)) for p in self.folder.rglob("*")}

    def is_half_written(self):
        """In an undo."""
        ends, possible = (LOGS[0], LOGS[-1]), self.possible
        if not self.undoing or len(possible) < 2:
            return False
        sizes = [(self.folder / log).stat().st_size for log in ends]
        return all(sizes != [len(tree[log][1]) for log in ends] for tree in possible)

    def check_after_restart(self):
        if possible := self.possible:
            found = self.tree()
            assert found in possible or not self.possible, f"{self.name} should hold one of {possible}: {found}"

    def check_at_end(self):
        self.check_after_restart()
        while self.standing:
            self.undo(len(self.standing))

    def _start(self, **more):
        line = _LINE.format(self.number, self.number % 8)
        reply = self.once("exec_command", cmd=line, workdir="work", accept=STATED_LIMITS, **more).json
        if "approval" in reply and not more:  # This machine has no full sandbox.
            self.stage.owner.answer(reply["approval"]["approval_id"], "approve")
        return reply

    def _end_of(self, reply, **more):
        while "session_id" in reply:
            reply = self.insist("write_stdin", session_id=reply["session_id"], accept=_SESSION_ENDS, **more).json
        return reply

    def _check_command(self, told, *, may_run):
        runs = self.runs()
        assert max(runs) <= may_run, f"Command {self.number} of {self.name} ran wrongly: {runs}, {told}"
        if told.get("exit_code") is not None:
            assert (told["exit_code"], min(runs), "change_id" in told) == (0, 1, True), f"{self.name}: {runs}, {told}"
            self.stage.count("shell lines that ended")
        elif told.get("error", {}).get("code") in ("approval_denied", "approval_lapsed", *STATED_LIMITS):
            assert not max(runs), f"Command {self.number} of {self.name} ran, after {told}."
        elif max(runs):
            self.stage.count("shell lines that a kill met, and whose change was kept")

    def _write(self, after, cause, tool, **arguments):
        """A call that is all or nothing, and is repeated until it is answered. Gives the id of its one change."""
        self.possible = [*self.possible, after]
        self.insist(tool, accept=["already_undone"], **arguments)
        self.possible = [after]
        self.check_after_restart()
        found = self._new_changes()
        assert list(found.values()) == [cause], f"{self.name}'s {tool} with {arguments} is recorded as {found}."
        return next(iter(found))

    def _new_changes(self):
        listed = self.insist("changes").json["changes"]
        found = {each["change_id"]: each["cause"] for each in listed if int(each["change_id"]) > self.newest}
        self.unwitnessed |= {each["change_id"] for each in listed if each.get("unwitnessed")}
        self.newest = max([self.newest, *map(int, found)])
        return found


class Delegator(Builder, TurnGiver):
    """Has Hermes copy an attachment into its folder, and then run a command that the owner must approve."""

    def act(self):
        if not self.possible:  # A task's outcome is unknown.
            return
        if self.standing and self.dice.random() < 0.6:
            super().act()
        self.delegate()

    def delegate(self):
        label, _ = self.new_prompt()
        with suppress(_Unknown):
            with self.working("task") as told:
                told |= self._see_through(label)
            assert told["change_id"] and "project_warning" not in told, f"{label} ended as {told}."
            copied, approved = self.runs()[0], self.runs()[-1]
            assert copied == 1, f"{label} did not get its attachment once, as it was sent: {self.possible}"
            states = [self.stage.owner.outcome(*answer) for answer in self.answers.items()]
            least, most = "approved" in states, any(state in MAY_HAVE_RUN for state in states)
            assert least <= approved <= most, f"{label}'s command ran {approved} times, with {self.answers}: {states}"
            assert not (approved and told.get("refused_approvals")), f"{label}'s command ran, and it says {told}."
            self.stage.count(f"Hermes's commands put to the owner: {', '.join(states)}")

    def _see_through(self, label):
        model, self.answers = self.stage.model, {}
        (attached := self.folder.with_name("attached.txt")).write_text(f"{self.number}\n", encoding="utf-8")
        steps = self.stage.scripts[label] = [
            call("terminal", command=f"cat ATTACHED >> {LOGS[0]}") | {"after": label},
            call("terminal", command=f"rm -rf kept-*/*; echo {self.number} >> {LOGS[-1]}"),
            say(label),
        ]
        arguments = {"project_path": str(self.folder), "attachments": [str(attached)], "idempotency_key": label}
        task = self.insist("hermes_chat", message=label, mode="async", **arguments).json
        self.given[label] = task["bridge_task_id"]
        attached.write_text("too late\n", encoding="utf-8")
        # Nobody could answer for a turn whose id was lost, so on an earlier Hermes that one must not come to ask.
        while not self.stage.repeats_sends and task["state"] in ("queued", "submitted"):
            task = self.wait(label, 1)
        if task["state"] == "outcome_unknown":
            del steps[1]
        model.release(label)
        if task["state"] == "outcome_unknown":
            raise _Unknown
        return eventually(lambda: self._answer_or_end(label), f"{label} to end", QUEUE_SECONDS)

    def _answer_or_end(self, label):
        task = self.wait(label, 2)
        if asked := task.get("approval"):
            # The same answer is given for as long as the request is shown.
            choice = self.answers.get(asked["approval_id"]) or self.dice.choice(["approve", "approve", "deny"])
            if not any(choice == "approve" for choice in self.answers.values()):
                last = (self.folder / LOGS[-1]).read_text(encoding="utf-8").split()
                assert str(self.number) not in last, f"{label}'s command ran before it was approved."
            self.answers[asked["approval_id"]] = choice
            with suppress(Cut):
                self.stage.owner.answer(asked["approval_id"], choice if asked["approve_by"] else "deny")
        assert task["state"] in (*ACTIVE, "completed"), f"{label} ended as {task}."
        return task["state"] == "completed" and task

    def check_at_end(self):
        TurnGiver.check_at_end(self)
        if self.possible:
            Builder.check_at_end(self)


class _Unknown(Exception):
    """A task may still write in the folder, so its client can vouch for nothing more."""
