"""What the gate keeps off the event loop."""

import asyncio
import threading

from hermesbridge.gate import tools
from tools.patches import parser


def test_a_patch_is_not_parsed_on_the_event_loop(monkeypatch):
    tool, parsed_on = tools.find("apply_patch"), []
    monkeypatch.setattr(parser, "parse", lambda _: parsed_on.append(threading.current_thread()) or [])
    asyncio.run(tool.subject_of(tool.arguments.parse({"patch": ""})))
    [thread] = parsed_on
    assert thread is not threading.current_thread()
