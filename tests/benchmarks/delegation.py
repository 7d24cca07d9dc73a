"""A turn through the bridge, beside the same turn sent straight to Hermes's gateway."""

import json
import uuid

from tests.benchmarks.timing import Http, Mcp, compare
from tests.support.hermes import Hermes
from tests.support.model import ScriptedModel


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

        def bridged():
            ours.call("hermes_chat", "echo: Hello", message="Hello", mode="sync")

        yield compare("`hermes_chat` with an instant model", bridged, straight, 1.2, rounds=60)
    finally:
        hermes.kill()
        model.close()
