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
from typing import Any

from . import log
from .resolver import peer_in

_DOING = "changing the Honcho peer between turns"
_FLUSH_SECONDS = 10

_wrapping = threading.Lock()


def watch(manager: Any, session_key: str | None) -> None:
    """Note whose manager this is. Only now has Hermes certainly imported its agent."""
    manager.hermesbridge_peer = peer_in(session_key or "")
    agent_class = getattr(sys.modules.get("run_agent"), "AIAgent", None)
    with _wrapping:
        if agent_class and "hermesbridge_wrapped" not in vars(agent_class):
            agent_class.hermesbridge_wrapped = True
            agent_class.__init__ = _with_own_manager(agent_class.__init__)
            agent_class.run_conversation = _without_earlier_recall(agent_class.run_conversation)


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


def _without_earlier_recall(stock: Callable[..., Any]) -> Callable[..., Any]:
    """`api_content` is a message as the model got it. Without it, Hermes sends the message as it was written."""

    @functools.wraps(stock)
    def run_conversation(agent: Any, *args: Any, **kwargs: Any) -> Any:
        with log.never_failing(_DOING):
            if getattr(agent._memory_manager, "hermesbridge_peer", None):
                for message in kwargs.get("conversation_history") or ():
                    if "<memory-context>" in str(message.get("api_content")):
                        del message["api_content"]
        return stock(agent, *args, **kwargs)

    return run_conversation
