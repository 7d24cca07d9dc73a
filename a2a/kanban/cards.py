"""Finding an epic's cards on every board, and showing a card."""

from dataclasses import dataclass
from typing import Any

from a2a.hermes_output import state_db
from a2a.kanban import boards
from a2a.kanban.reader import Card
from a2a.models import Epic
from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from identity import lookup
from identity.hermes_plugin.cards import context_peer

MAX_LINKED = 200
LISTED_CHARACTERS = 400
SHOWN_CHARACTERS = 8000


@dataclass(frozen=True)
class Linked:
    cards: list[Card]
    unreadable: dict[str, BridgeError]
    """The boards that could not be read, by slug. One broken board must not hide the cards on the others."""


def linked_to(epic: Epic) -> Linked:
    """The oldest first. The epic must have been loaded with its task and conversation.

    A card's own session_id is not used: in a gateway it names whichever turn began last, not the one that made it.
    """
    conversation = epic.task.conversation
    home = hermes.home_of(conversation.profile)
    ids = state_db.cards_created(home, conversation.session_id, MAX_LINKED) if home else set()
    cards: list[Card] = []
    unreadable = {}
    for board in boards.existing().values():
        try:
            cards += reversed(board.cards_of(ids, epic.mark, MAX_LINKED))
        except BridgeError as error:
            unreadable[board.slug] = error
    return Linked(sorted(cards, key=lambda card: card.created_at)[-MAX_LINKED:], unreadable)


def flags_of(card: Card, epic: Epic | None = None) -> list[str]:
    flags, peer = [], context_peer(card.body)
    if epic and card.board != epic.board:
        flags.append("wrong_board")
    if peer is None and lookup.directory().enforce_context_peer:
        flags.append("missing_context_peer")
    if epic and epic.context_peer and peer not in (None, epic.context_peer):
        flags.append("wrong_context_peer")
    return flags


def card_json(card: Card, epic: Epic | None = None, *, whole: bool = False) -> dict[str, Any]:
    limit = SHOWN_CHARACTERS if whole else LISTED_CHARACTERS
    shown = {
        "id": clip(card.id, 64),
        "board": card.board,
        "title": clip(card.title, limit),
        "status": clip(card.status, 64),
        "assignee": clip(card.assignee, 64) or None,
        "summary": clip(card.summary, limit) or None,
        "blocked_reason": clip(card.blocked_reason, limit) or None,
        "context_peer": context_peer(card.body),
        "flags": flags_of(card, epic),
    }
    return shown | {"body": clip(card.body, limit)} if whole else shown
