"""Killing the server under its clients, and looking at what each start finds."""

import signal
import time

import psutil

from tests.soak.actors import Lingerer, Patcher, Reader
from tests.soak.askers import Asker
from tests.soak.plan import PLAN, dice
from tests.soak.stage import SENDING
from tests.support.processes import PATIENCE, eventually


class Killer:
    def __init__(self, stage, crowd):
        self.stage, self.crowd, self.bridge = stage, crowd, stage.bridge
        self.dice, self.start_seconds = dice("kills"), 0

    def run(self):
        twice = self.dice.sample(range(PLAN.random_kills), PLAN.starting_kills)
        # Chance alone would seldom give a short run half a patch, or a turn that Hermes is at with one behind it.
        witness = Asker(self.stage, self.crowd.of(Reader)[0].name)
        running = witness.give(held=True)
        witness.give()
        self.stage.model.wait_for(running)
        with self.crowd.milling():
            self._freeze_in_a_patch()
            self._restart()
            self.stage.model.release(running)
            for _ in range(PLAN.sending_kills):
                _spin(lambda: self.stage.given_up or self.bridge.sql(SENDING), "a task to be sent")
                self._restart()
            for number in range(PLAN.random_kills):
                self.stage.wait_for_calls(self.dice.randrange(PLAN.longest_life))
                time.sleep(self.dice.uniform(0, 0.1))
                self._restart(twice=number in twice)
        self.crowd.actors.append(witness)

    def _restart(self, *, twice=False):
        assert not self.stage.given_up
        self.stage.kill()
        if (self.bridge.home / "undo" / "journal").exists():
            self.stage.count("kills during a patch")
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
        """Near its end, where it fixes what the last kill left."""
        self.bridge.process = self.stage.launch()
        time.sleep(self.dice.uniform(0.7, 1) * self.start_seconds)
        self.stage.kill()
        self.stage.count("kills during a start")

    def _freeze_in_a_patch(self):
        """With some of its files replaced and others not, and with a command running."""
        server, patchers = psutil.Process(self.bridge.process.pid), self.crowd.of(Patcher)
        eventually(lambda: self.crowd.of(Lingerer)[0].begin(yield_time_ms=200), "a command to start")

        def frozen_half_way():
            if not (patcher := next(filter(Patcher.is_half_written, patchers), None)):
                return False
            server.send_signal(signal.SIGSTOP)
            eventually(lambda: server.status() == psutil.STATUS_STOPPED, "the server to freeze")
            return patcher.is_half_written() or server.send_signal(signal.SIGCONT)

        _spin(frozen_half_way, "a patch to be half written")


def _spin(condition, what):
    """For moments that are over in milliseconds."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.002)
