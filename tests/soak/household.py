"""One client of each kind that writes, for the faults of the data folder."""

from tests.soak.actors import Patcher, Reader, Refused, Runner, Searcher
from tests.soak.askers import ACTIVE, Asker, Sender
from tests.support.processes import PATIENCE, eventually

WRITES = {"patch", "command", "task", "message"}


class Household:
    def __init__(self, stage):
        self.stage = stage
        kinds = (Reader, Searcher, Patcher, Runner, Asker, Sender)
        self.actors = [kind(stage, f"c{number}") for number, kind in enumerate(kinds)]
        self.reader, self.searcher, self.patcher, self.runner, self.asker, self.sender = self.actors

    def begin_a_turn(self):
        """One that Hermes has taken, and answers on release."""
        label = self.asker.give(held=True)
        eventually(lambda: self.asker.wait(label, 1)["state"] == "working", "Hermes to take the task")
        return label

    def try_to_write(self, remedy):
        """The names of the writes that were refused. Each refusal must name the data folder and the remedy."""
        writes = {"patch": self.patcher.patch, "command": self.runner.act}
        writes |= {"task": self.asker.give, "message": self.sender.give}
        refused = set()
        for name, write in writes.items():
            try:
                write()
            except Refused as refusal:
                if refusal.reply.code == "start_failed":  # Its temporary folder is on the same disk.
                    assert remedy in refusal.reply.message, refusal
                else:
                    assert refusal.reply.code in ("storage_failed", "write_failed"), refusal
                    self.check_message(refusal.reply.message, remedy)
                self.stage.count("writes refused")
                refused.add(name)
            else:
                self.stage.count("writes taken")
        return refused

    def check_reading(self):
        self.reader.act()
        self.searcher.act()

    def check_message(self, message, remedy):
        assert str(self.stage.bridge.home) in message, message
        assert remedy in message, message

    def try_to_start(self, remedy):
        """Whether the server started. If not, it must have said why in one line."""
        with self.stage.launch() as server:
            if started := bool(server.stdout.readline()):
                server.terminate()
            said = server.communicate(timeout=PATIENCE)[1]
        if not started:
            assert (server.returncode, len(said.splitlines())) == (1, 1), said
            self.check_message(said, remedy)
        self.stage.count("starts made" if started else "starts refused")
        return started

    def check_all_is_well_again(self):
        """With no restart: writes are taken, and each turn that was acknowledged reaches its end."""
        assert not self.try_to_write("")
        for label in self.asker.given:
            eventually(lambda: self.asker.wait(label, 5)["state"] not in (*ACTIVE, "outcome_unknown"), label)  # noqa: B023
        for label in self.sender.acknowledged:
            self.stage.runtime.reply_to(label)

    def check_nothing_is_lost(self):
        for actor in self.actors:
            actor.check_at_end()
        for giver in (self.asker, self.sender):
            for label in set(giver.labels) - set(giver.given):
                assert not giver.turns(label), f"{label} was refused, and ran all the same."
        assert self.stage.bridge.sql("PRAGMA integrity_check") == [("ok",)]
