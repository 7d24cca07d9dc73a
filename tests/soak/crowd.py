"""Two hundred clients, each on a thread of its own."""

import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.soak.actors import Lingerer, Patcher, Reader, Runner, Searcher
from tests.soak.askers import Asker, Sender, Spawner, TurnGiver
from tests.soak.builders import Builder, Delegator
from tests.soak.plan import CLIENTS, PLAN
from tests.support.processes import PATIENCE, eventually
from tools.changes.states import Step

FEW = {Builder: 3, Delegator: 3, Patcher: 2}
"""How many of a kind are there while the server is being killed, if more than one."""


class Crowd:
    def __init__(self, stage, actors):
        self.stage, self.actors = stage, actors

    @classmethod
    def gather(cls, stage):
        kinds = [Builder] * PLAN.builders + [Delegator] * PLAN.delegators
        kinds += [Searcher] * 30 + [Patcher] * 30 + [Runner] * 16 + [Lingerer] * 4
        kinds += [Asker] * PLAN.askers + [Spawner] * PLAN.spawners
        kinds += [Reader] * (CLIENTS - len(kinds)) + [Sender] * PLAN.senders
        return cls(stage, [kind(stage, f"c{number}") for number, kind in enumerate(kinds)])

    def few(self):
        """So few that each gets far in a server's short life."""
        kinds = defaultdict(list)
        for actor in self.actors:
            kinds[type(actor)].append(actor)
        return Crowd(self.stage, [actor for kind, actors in kinds.items() for actor in actors[: FEW.get(kind, 1)]])

    def of(self, kind):
        return [actor for actor in self.actors if isinstance(actor, kind)]

    def rush(self):
        """All begin at the same moment, and none rests."""
        barrier = threading.Barrier(len(self.actors))

        def play(actor):
            barrier.wait(PATIENCE)
            for _ in range(min(PLAN.rounds, 2) if isinstance(actor, TurnGiver) else PLAN.rounds):
                actor.act()

        with self._playing(play):
            pass

    @contextmanager
    def milling(self):
        """All keep calling until the block ends."""
        over = threading.Event()

        def play(actor):
            while not over.wait(actor.dice.uniform(0, actor.REST)):
                actor.act()

        with self._playing(play):
            try:
                yield
            finally:
                over.set()

    @contextmanager
    def _playing(self, play):
        """The first finding, by anyone, ends the run and is the one that is raised."""
        findings = []

        @contextmanager
        def noting():
            try:
                yield
            except BaseException as finding:
                findings.append(finding)
                self.stage.give_up()

        with ThreadPoolExecutor(len(self.actors)) as pool, noting():
            for actor in self.actors:
                pool.submit(noting()(play), actor)
            yield
        if findings:
            raise findings[0]

    def check_after_restart(self):
        for actor in self.actors:
            actor.check_after_restart()
        self.check_no_strays()

    def check_at_end(self):
        for actor in self.actors:
            actor.check_at_end()
        self.check_no_strays()
        bridge = self.stage.bridge
        assert bridge.sql("PRAGMA integrity_check") == [("ok",)]
        audited = "SELECT client, count(*) FROM hermesbridge_auditrecord WHERE tool = 'apply_patch' AND outcome = 'ok'"
        records = dict(bridge.sql(f"{audited} GROUP BY client"))
        for patcher in self.of(Patcher):
            assert records.get(patcher.name, 0) >= patcher.acknowledged, f"A patch of {patcher.name} was not audited."
        self.check_commands_changes()
        if self.stage.repeats_sends:
            self.check_nothing_is_left_open()
        for sign in ("database is locked", "Traceback", " ERROR "):
            assert sign not in bridge.logs(), bridge.logs()[-5000:]

    def check_commands_changes(self):
        """Commands in the project run beside patches. Their changes hold all of their own files, and none of those."""
        query = "SELECT steps FROM tools_change WHERE cause = 'command' AND label NOT LIKE 'for f in%'"
        held = {Step.from_json(step).path for (steps,) in self.stage.bridge.sql(query) for step in json.loads(steps)}
        assert held == set(map(str, (self.stage.project / "ran").iterdir()))

    def check_nothing_is_left_open(self):
        """On an earlier Hermes, an unknown task keeps its checkpoint and its attachments."""
        bridge = self.stage.bridge
        assert not bridge.sql("SELECT public_id FROM a2a_task WHERE state = 'outcome_unknown'")
        assert not bridge.sql("SELECT public_id FROM hermesbridge_approval WHERE ended_at IS NULL")
        eventually(lambda: not bridge.sql("SELECT label FROM tools_checkpoint"), "each checkpoint to be closed")
        eventually(lambda: not any(bridge.home.glob("attachments/*")), "the attachments to be erased")

    def check_no_strays(self):
        """A search that lost its server ends by itself, so this allows a moment."""
        workers = {task for (task,) in self.stage.bridge.sql("SELECT public_id FROM a2a_task WHERE kind = 'worker'")}

        def none_left():
            return all(tag in workers for tag in self.children().values())

        eventually(none_left, "what the server started to end", seconds=10)

    def children(self):
        """Each process that works in the project, with its tag: only the server starts any there."""
        found = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if Path(process.cwd()).is_relative_to(self.stage.project):
                    found[process] = process.environ().get("BRIDGE_PROCESS_TAG")
        return found
