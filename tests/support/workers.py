"""The calls that the tests of workers keep making."""

from tests.support.processes import eventually


class Agents:
    """One client's `agents` tool."""

    def __init__(self, client):
        self.client = client

    def __call__(self, action, worker_id=None, **arguments):
        return self.client.call("agents", action=action, worker_id=worker_id, **arguments)

    def spawn(self, text):
        reply = self("spawn", text=text)
        assert not reply.is_error, reply.text
        return reply.json["worker_id"]

    def ended(self, worker_id):
        def status():
            shown = self("status", worker_id).json
            return shown["state"] not in ("queued", "submitted", "working") and shown

        return eventually(status, f"worker {worker_id} to end")
