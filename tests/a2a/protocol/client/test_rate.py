from collections import deque
from types import SimpleNamespace

import pytest

from a2a.ledger.states import NotTaken
from a2a.protocol.client import rpc


def test_asking_leaves_half_of_the_rate_limit_for_sends_and_cancels(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(rpc, "time", clock)
    monkeypatch.setattr(rpc, "_looks", deque(maxlen=rpc.LOOKS_A_MINUTE))
    for clock.now in range(30):
        rpc.spend_look()
    clock.now = 59
    with pytest.raises(NotTaken):
        rpc.spend_look()
    clock.now = 60
    rpc.spend_look()
    with pytest.raises(NotTaken):
        rpc.spend_look()
