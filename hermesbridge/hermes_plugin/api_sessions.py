"""Keeping the senders of one API session apart.

From 0.21, Hermes hands each run the memory manager of the session's last run, which is bound to that run's peer.
It also replays, with each earlier message, what was recalled for that message's sender.
"""

import contextvars
import functools
import itertools
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import log
from .resolver import peer_in

_DOING = "changing the Honcho peer between turns"
_FLUSH_SECONDS = 10
_BRIDGE_SESSION = "bridge-"

_wrapping = threading.Lock()


def watch(manager: Any, session_key: str | None) -> None:
    """Note whose manager this is. Only now has Hermes certainly imported its agent."""
    manager.hermesbridge_peer = peer_in(session_key or "")
    agent_class = getattr(sys.modules.get("run_agent"), "AIAgent", None)
    with _wrapping:
        if agent_class and "hermesbridge_wrapped" not in vars(agent_class):
            agent_class.hermesbridge_wrapped = True
            agent_class.__init__ = _with_own_manager(agent_class.__init__)


def _with_own_manager(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def initialize(agent: Any, *args: Any, **kwargs: Any) -> None:
        peer, kept = peer_in(kwargs.get("gateway_session_key") or ""), kwargs.get("memory_manager")
        if getattr(kept, "hermesbridge_peer", peer) == peer:
            return stock(agent, *args, **kwargs)
        threading.Thread(target=contextvars.copy_context().run, args=(_retire, kept), daemon=True).start()
        stock(agent, *args, **kwargs | {"memory_manager": None})
        with log.never_failing(_DOING):
            _count_turns_afresh(agent._memory_manager)

    return initialize


def _count_turns_afresh(manager: Any) -> None:
    """Honcho waits for what it recalls only in a first turn. In any other it uses what the turn before fetched."""
    stock, numbers = manager.on_turn_start, itertools.count(1)
    manager.on_turn_start = lambda _number, *args, **kwargs: stock(next(numbers), *args, **kwargs)


def _retire(manager: Any) -> None:
    with log.never_failing(_DOING):
        manager.flush_pending(timeout=_FLUSH_SECONDS)
        manager.shutdown_all()


def install(_ctx: Any) -> None:
    """Load the bridge's sessions without what was recalled in earlier turns, perhaps for other senders."""
    store_class = import_module("hermes_state").SessionDB
    loader = store_class.get_messages_as_conversation
    stock = getattr(loader, "hermesbridge_stock", loader)

    @functools.wraps(stock)
    def load(store: Any, session_id: Any, *args: Any, **kwargs: Any) -> Any:
        messages = stock(store, session_id, *args, **kwargs)
        with log.never_failing(_DOING):
            for message in messages if str(session_id).startswith(_BRIDGE_SESSION) else ():
                # `api_content` is a message as the model got it. Without it, Hermes sends it as it was written.
                if "<memory-context>" in str(message.get("api_content")):
                    del message["api_content"]
        return messages

    vars(load)["hermesbridge_stock"] = stock
    store_class.get_messages_as_conversation = load
