"""A client with the `delegate` group, and the calls that its tests keep making."""

import uuid

from tests.support.bridge import Client
from tests.support.processes import PATIENCE, eventually

APPROVAL_SECONDS = 120
FINAL = ("completed", "input_required", "failed", "canceled", "rejected")


def new_name():
    return uuid.uuid4().hex[:12]


def at_rest(client, task):
    """Wait until a task that `hermes_chat` gave has ended, or its outcome is unknown. It does not prompt recovery."""

    def rests():
        now = client.call("hermes_task_get", task_id=task["bridge_task_id"], refresh=False).json
        return now["state"] in (*FINAL, "outcome_unknown") and now

    return eventually(rests, "the task to come to rest")


class Delegate(Client):
    def __init__(self, bridge, name, *flags):
        bridge.run("client", "add", name, "--allow", "delegate", *flags)
        super().__init__(bridge, name)

    def start(self, message, **arguments):
        return self.call("hermes_chat", message=message, mode="async", **arguments).json["bridge_task_id"]

    def ask(self, message, **arguments):
        return self.end_of(self.start(message, **arguments))

    def get(self, task_id, **arguments):
        return self.call("hermes_task_get", task_id=task_id, **arguments).json

    def wait(self, task_id, timeout=PATIENCE - 10):
        return self.call("hermes_task_wait", task_id=task_id, timeout=timeout).json

    def cancel(self, task_id, timeout=60):
        return self.call("hermes_task_cancel", task_id=task_id, timeout=timeout).json

    def end_of(self, task_id):
        return eventually(lambda: (task := self.wait(task_id))["state"] in FINAL and task, "the task to end")

    def until(self, task_id, condition):
        """Without prompting recovery."""
        return eventually(lambda: condition(task := self.get(task_id, refresh=False)) and task, "the task to change")

    def reaches(self, task_id, state):
        return self.until(task_id, lambda task: task["state"] == state)

    def timeline(self, task_id):
        return [event["event_type"] for event in self.get(task_id, refresh=False)["events"]]

    def page(self, task_id):
        """Its path in the admin."""
        [(pk,)] = self.bridge.sql("SELECT id FROM a2a_task WHERE public_id = ?", task_id)
        return f"a2a/task/{pk}/"
