"""A turn through the bridge, beside the same turn sent straight to Hermes's gateway."""

import json
import uuid

from tests.benchmarks.timing import Http, Mcp, compare
from tests.support.hermes import Hermes
from tests.support.model import ScriptedModel

KEYS = ("Idempotency-Key", "X-Hermes-Session-Key")


def measure(bridge):
    model = ScriptedModel()
    hermes = Hermes(bridge.folder, model).enable_api()
    try:
        hermes.start()
        ours = Mcp(bridge.url, bridge.client("--allow", "delegate").headers)
        gateway = Http(hermes.url, {"Authorization": f"Bearer {hermes.key}"})

        def straight():
            run = json.loads(gateway.request("POST", "/v1/runs", {"input": "Hello", "session_id": uuid.uuid4().hex}))
            assert b"echo: Hello" in gateway.request("GET", f"/v1/runs/{run['run_id']}/events")

        def keyed():
            """With the keys that the bridge sends, which cost Hermes time of its own."""
            gateway.headers |= dict.fromkeys(KEYS, uuid.uuid4().hex)
            straight()

        def bridged():
            ours.call("hermes_chat", "echo: Hello", message="Hello", mode="sync")

        yield compare("`hermes_chat` with an instant model", bridged, straight, 1.2, rounds=60)
        yield compare("The same, beside a turn with the bridge's keys", bridged, keyed, 1.2, rounds=60)
    finally:
        hermes.kill()
        model.close()
