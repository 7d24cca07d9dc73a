"""Those who give Hermes turns. Each prompt is unique, and the model counts how often it is run."""

import time
from contextlib import suppress

import httpx

from tests.soak.actors import MAX_TRIES, Actor, Refused
from tests.soak.stage import Cut
from tests.support.bridge import Reply
from tests.support.model import say, script
from tests.support.molecule import HEADER
from tests.support.processes import eventually

ACTIVE = ("queued", "submitted", "working")
QUEUE_SECONDS = 300


class TurnGiver(Actor):
    REST = 4

    def __init__(self, stage, name):
        super().__init__(stage, name)
        self.given = {}
        """The id of each acknowledged task, by its label."""
        self.labels = []

    def new_prompt(self, *, held=False):
        """A label, and a prompt whose answer is that label. A held one is answered once the label is released."""
        label = f"<{self.stage.port}-{self.name}-{len(self.labels)}>"
        self.labels.append(label)
        return label, script(say(label, after=label if held else None))

    def wait(self, label, seconds):
        return self.insist("hermes_task_wait", task_id=self.given[label], timeout=seconds).json

    def turns(self, label):
        return len(self.stage.model.turns(label))

    def check_at_end(self):
        for label in self.labels:
            assert self.turns(label) <= 1, f"{label} ran {self.turns(label)} times."
        for label, task_id in self.given.items():
            state, result = eventually(lambda: self._settled(label, task_id), f"{label} to be settled")  # noqa: B023
            if state == "completed":
                assert (result, self.turns(label)) == (label, 1), f"{label} was answered {result!r}."
                self.stage.count("turns completed")
            else:
                self.check_unfinished(label, task_id, state)

    def check_unfinished(self, label, task_id, state):
        """A kill between the recorded intent and the send leaves a task that only a later Hermes may be sent again."""
        assert state == "outcome_unknown" and not self.stage.repeats_sends, f"{label} ended as {state}."
        assert task_id in self.stage.caught_sending, f"{label} is unknown, yet no kill met it being sent."
        self.stage.count("turns killed between intent and send, and reported as unknown")

    def _settled(self, label, task_id):
        rows = self.stage.bridge.sql("SELECT state, result FROM a2a_task WHERE public_id = ?", task_id)
        assert rows, f"{label} was acknowledged, and is lost."
        state = rows[0][0]
        return state not in ACTIVE and not (state == "outcome_unknown" and self.turns(label)) and rows[0]


class Asker(TurnGiver):
    """Gives a task, repeating the call under its key if it is cut, and waits for it. Conversations have three turns."""

    def __init__(self, stage, name):
        super().__init__(stage, name)
        self.conversation = 0

    def act(self):
        label = self.give(held=True)
        with suppress(Cut):
            self.once("hermes_task_wait", task_id=self.given[label], timeout=1)
        self.stage.model.release(label)
        task = eventually(lambda: (now := self.wait(label, 5))["state"] not in ACTIVE and now, label, QUEUE_SECONDS)
        may_be_unknown = task["state"] == "outcome_unknown" and not self.stage.repeats_sends
        assert task["state"] == "completed" or may_be_unknown, f"{label} ended as {task}."
        # An unknown turn holds its conversation for ten minutes.
        self.conversation += task["state"] != "completed" or len(self.labels) % 3 == 0

    def give(self, *, held=False):
        label, prompt = self.new_prompt(held=held)
        arguments = {"conversation_key": f"talk-{self.conversation}", "idempotency_key": label, "mode": "async"}
        self.given[label] = self.insist("hermes_chat", message=prompt, **arguments).json["bridge_task_id"]
        return label


class Sender(TurnGiver):
    """A Molecule runtime's peer. It repeats a message that was not acknowledged, and only such a one."""

    def __init__(self, stage, name):
        super().__init__(stage, name)
        self.acknowledged = []

    def act(self):
        label, stage = self.give(), self.stage
        eventually(lambda: label in stage.runtime.replies or stage.given_up, f"the reply to {label}", QUEUE_SECONDS)

    def give(self):
        (label, prompt), runtime = self.new_prompt(), self.stage.runtime
        runtime.expected.add(label)
        body = {"chat_id": label, "content": prompt, "message_id": label, "callback_url": runtime.callback}
        body["peer_id"] = body["peer_name"] = self.name
        port = httpx.URL(runtime.bridge_url).port
        for _ in range(MAX_TRIES):
            with suppress(Cut):
                status, text = self.stage.exchange("a2a/inbound", port, "/a2a/inbound", body, {HEADER: runtime.secret})
                if status != 200:
                    raise Refused(f"A message, with HTTP {status},", Reply(True, {"text": text}))
                self.acknowledged.append(label)
                return label
        raise AssertionError(f"{label} was never acknowledged.")

    def check_at_end(self):
        for label in self.acknowledged:
            reply = self.stage.runtime.reply_to(label)
            self.given[label] = reply["metadata"]["task_id"]
            posts = self.stage.runtime.posts_for(label)
            assert all(post.body == reply for post in posts), f"{label} got two different replies."
            if len(posts) > 1:
                assert len(posts) <= 1 + self.stage.kills, f"{label} got {len(posts)} replies."
                self.stage.count("replies posted again after a kill")
            if reply["content"] != label:
                assert not self.stage.repeats_sends, f"{label} was answered {reply}."
                assert reply["metadata"]["state"] == "outcome_unknown", f"{label} was answered {reply}."
                assert self.given[label] in self.stage.caught_sending, f"No kill met {label} being sent."
                self.stage.count("replies that said unknown")
        super().check_at_end()


class Spawner(TurnGiver):
    """Starts workers, which outlive the server. A spawn has no key, so one that is cut is not repeated."""

    REST = 120

    def act(self):
        label, prompt = self.new_prompt()
        with suppress(Cut):
            worker = self.once("agents", action="spawn", text=prompt).json["worker_id"]
            [(self.given[label],)] = self.stage.bridge.sql(
                "SELECT t.public_id FROM a2a_task t JOIN a2a_worker w USING (conversation_id) WHERE w.public_id = ?",
                worker,
            )
        eventually(self._all_have_ended, "the workers to end", QUEUE_SECONDS)

    def check_unfinished(self, label, task_id, state):
        assert (state, task_id in self.stage.caught_sending) == ("failed", True), f"{label} ended as {state}."
        self.stage.count("workers killed as they started, and reported as failed")

    def _all_have_ended(self):
        if all(worker["state"] not in ACTIVE for worker in self.insist("agents").json["workers"]):
            return True
        time.sleep(1)  # A worker takes seconds, and asking all the while would be most of the server's load.
        return False
