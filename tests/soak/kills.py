"""Killing the server under its clients, and looking at what each start finds."""

import signal
import statistics
import time
from functools import partial

import psutil

from tests.soak.actors import Lingerer, Patcher, Reader
from tests.soak.askers import Asker
from tests.soak.builders import Builder
from tests.soak.plan import PLAN, dice
from tests.soak.stage import SENDING
from tests.support import forking
from tests.support.processes import PATIENCE, eventually

AIMED_CALLS = ("owner's answer", "owner's answer", "hermes_chat", "exec_command", "undo_patch")
AIMING_SECONDS = 5
"""A kill whose moment has not come by then is made all the same. The report counts what the kills met."""


class Killer:
    def __init__(self, stage, crowd):
        self.stage, self.crowd, self.bridge = stage, crowd, stage.bridge
        self.dice, self.start_seconds = dice("kills"), 0

    def run(self):
        aims = [self._at_random] * PLAN.random_kills + [self._in_an_undo] * PLAN.undo_kills
        aims += [self._in_a_send] * PLAN.sending_kills
        aims += [partial(self._in_a_call, what) for what in AIMED_CALLS] * PLAN.kills_in_each_call
        self.dice.shuffle(aims)
        twice = self.dice.sample(range(len(aims)), PLAN.starting_kills)
        # Chance alone would seldom give a short run half a patch, or a turn that Hermes is at with one behind it.
        witness = Asker(self.stage, self.crowd.of(Reader)[0].name)
        running = witness.give(held=True)
        witness.give()
        self.stage.model.wait_for(running)
        with self.crowd.milling():
            eventually(lambda: self.crowd.of(Lingerer)[0].begin(yield_time_ms=200), "a command to start")
            assert self._freeze_half_way(self.crowd.of(Patcher), "a patch", PATIENCE), "No patch was half written."
            self._restart()
            self.stage.model.release(running)
            for number, aim in enumerate(aims):
                aim()
                self._restart(twice=number in twice)
        self.crowd.actors.append(witness)

    def _at_random(self):
        self.stage.wait_for_calls(self.dice.randrange(PLAN.longest_life))
        time.sleep(self.dice.uniform(0, 0.1))

    def _in_a_call(self, what):
        """At a random moment of the time that such a call usually takes."""
        self.stage.wait_for_a_call_of(what, AIMING_SECONDS)
        time.sleep(self.dice.uniform(0, statistics.median(self.stage.seconds[what][-20:] or [0.1])))

    def _in_a_send(self):
        self._spin(lambda: self.bridge.sql(SENDING), AIMING_SECONDS)

    def _in_an_undo(self):
        self._freeze_half_way(self.crowd.of(Builder), "an undo", 2 * AIMING_SECONDS)

    def _restart(self, *, twice=False):
        assert not self.stage.given_up
        self.stage.kill()
        if (self.bridge.home / "undo" / "journal").exists():
            self.stage.count("kills during a patch or an undo")
        if self.crowd.children():
            self.stage.count("kills with children running")
        if twice:
            self._kill_a_start()
        began = time.monotonic()
        self.bridge.start(self.stage.port)
        self.start_seconds = time.monotonic() - began
        self.crowd.check_after_restart()
        self.stage.let_in()

    def _kill_a_start(self):
        """In its later half, where it fixes what the last kill left."""
        bridge, arguments = self.bridge, ["runserver", str(self.stage.port)]
        bridge.process = forking.Fork(arguments, bridge.folder, bridge.env, bridge.folder / "stderr.log")
        time.sleep(self.dice.uniform(0.5, 1) * self.start_seconds)
        self.stage.kill()
        self.stage.count("kills during a start")

    def _freeze_half_way(self, writers, what, seconds):
        """With some of its files replaced and others not."""
        server = psutil.Process(self.bridge.process.pid)

        def frozen_half_way():
            if not (writer := next((each for each in writers if each.is_half_written()), None)):
                return False
            server.send_signal(signal.SIGSTOP)
            eventually(lambda: server.status() == psutil.STATUS_STOPPED, "the server to freeze")
            return writer.is_half_written() or server.send_signal(signal.SIGCONT)

        if caught := self._spin(frozen_half_way, seconds):
            self.stage.count(f"kills with {what} half written")
        return caught

    def _spin(self, condition, seconds):
        """Whether the moment came. It is over in milliseconds, or less while files are being replaced."""
        deadline, journal = time.monotonic() + seconds, self.bridge.home / "undo" / "journal"
        while not self.stage.given_up and time.monotonic() < deadline:
            if condition():
                return True
            time.sleep(0.0001 if journal.exists() else 0.002)
        return False
