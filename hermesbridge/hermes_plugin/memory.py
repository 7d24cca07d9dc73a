"""Giving Honcho the right peer. Hermes has no hook for that, so this wraps the start of its memory, in memory only."""

import copy
import functools
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

from . import api_sessions, log, reports, shared_folder, turns
from .messages import Sender
from .resolver import TERMINAL, CardMention, Directory, Person, Resolution, peer_in, resolve

_AT_THE_MACHINE = ("cli", "tui", "desktop", "acp")
_DOING = "setting the Honcho peer"


def install(_ctx: Any) -> None:
    manager_class = import_module("agent.memory_manager").MemoryManager
    # A second load of the plugin replaces the first one's wrapper.
    stock = getattr(manager_class.initialize_all, "hermesbridge_stock", manager_class.initialize_all)

    @functools.wraps(stock)
    def initialize_all(manager: Any, *args: Any, **kwargs: Any) -> Any:
        with log.never_failing(_DOING):
            for provider in manager.providers:
                if provider.name == "honcho":
                    _hold(provider, _peer(kwargs))
                    if kwargs["platform"] == "api_server":
                        api_sessions.watch(manager, kwargs.get("gateway_session_key"))
        return stock(manager, *args, **kwargs)

    vars(initialize_all)["hermesbridge_stock"] = stock
    manager_class.initialize_all = initialize_all


def _peer(start: Mapping[str, Any]) -> str | None:
    platform = start["platform"]
    # This needs no snapshot, and must not: without it a Molecule sender could be given the owner's memory.
    key = start.get("gateway_session_key") if platform == "api_server" else None
    if peer := peer_in(key or ""):
        log.resolved("a task from the bridge", Resolution(peer, "its session key says so"))
        return peer
    terms = turns.current()
    if terms and terms.peer:
        log.resolved("a worker of the bridge", Resolution(terms.peer, "its terms say so"))
        return terms.peer
    if not (directory := shared_folder.directory()):
        return None
    if platform not in _AT_THE_MACHINE:
        return Sender.of(platform, start.get("user_id"), start.get("user_id_alt")).resolve(directory).peer
    if card_id := os.environ.get("HERMES_KANBAN_TASK"):
        return _worker(directory, card_id)
    resolution = resolve(directory, Person(*TERMINAL))
    log.resolved("the terminal", resolution)
    return resolution.peer


def _worker(directory: Directory, card_id: str) -> str | None:
    address = f"{Path(os.environ['HERMES_KANBAN_DB']).absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, timeout=5)) as database:
        row = database.execute("SELECT body FROM tasks WHERE id = ?", (card_id,)).fetchone()
    board = os.environ.get("HERMES_KANBAN_BOARD") or "default"
    body = row[0] if row else None
    resolution = resolve(directory, CardMention(body or "", board))
    log.resolved(f"the worker of card {card_id} on board {board}", resolution)
    if resolution.flagged:
        reports.flagged_card(board, card_id, resolution.peer)
    return resolution.peer


def _hold(provider: Any, peer: str | None) -> None:
    """Make this one provider start its session as the peer, whenever and on whichever thread it does so."""
    vars(provider).pop("_do_session_init", None)
    if not peer:
        return
    stock, terms = provider._do_session_init, turns.current()

    def start_session(*args: Any, **kwargs: Any) -> Any:
        with log.never_failing(_DOING):
            ids = [str(each) for each in (kwargs.get("user_id"), kwargs.get("user_id_alt")) if each]
            # The platform's own id stays known, for a Honcho plugin that looks up each turn's author.
            config = _changed(
                args[0], pin_peer_name=False, runtime_peer_prefix="", user_peer_aliases=dict.fromkeys(ids, peer)
            )
            if terms and terms.is_stranger:  # With any other strategy, Hermes uploads the owner's notes for the peer.
                config = _changed(config, session_strategy="per-session")
            args, kwargs = (config, *args[1:]), kwargs | {"user_id": peer, "user_id_alt": ids[0] if ids else None}
        return stock(*args, **kwargs)

    provider._do_session_init = start_session


def _changed(config: Any, **values: Any) -> Any:
    changed = copy.copy(config)
    for name, value in values.items():
        getattr(changed, name)  # Setting a field that Hermes no longer reads would fail silently.
        setattr(changed, name, value)
    return changed
