"""Cards as a client or the owner is shown them: by board, singly, or by epic. All of it reads files."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from a2a import hermes_db
from a2a.kanban import boards
from a2a.kanban.reader import BoardDatabase, Card
from a2a.ledger.conversations import Holder
from a2a.models import Epic
from hermesbridge import hermes
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.resolver import context_peer
from hermesbridge.lib.text import clip
from identity import peers

MAX_LINKED = 200
LISTED_CHARACTERS = 400
SHOWN_CHARACTERS = 8000
MAX_EPICS_SEARCHED = 20


@dataclass(frozen=True)
class EpicCards:
    cards: list[Card]
    unreadable: dict[str, BridgeError]
    """The boards that could not be read, by slug. One broken board must not hide the cards on the others."""


def overview(caller: Caller) -> dict[str, Any]:
    seen = boards.seen_by(caller)
    return {"boards": [_counted(board) for board in _existing(seen)]}


def listing(caller: Caller, slug: str, project: str, status: str, limit: int) -> dict[str, Any]:
    """Give the cards of a board, or of a project's, or with neither of all that the client sees."""
    seen = boards.seen_by(caller, project)
    shown: dict[str, Any] = {}
    if project:
        route = boards.route(project)
        if slug and slug != route.board:
            raise BridgeError(
                "invalid_arguments",
                f"That project's board is {route.board}, not {clip(slug, 80)}.",
                "Give only one of the two.",
            )
        slug, shown["board_reason"] = route.board, route.reason
    if slug and slug not in seen:
        raise boards.not_found(slug, seen)
    chosen = _existing({slug} if slug else seen)
    found: list[Card] = []
    for board in chosen:
        try:
            found += board.cards(status, limit + 1)
        except BridgeError:
            if slug:  # Among several, it is listed with its error, and hides no other.
                raise
    found.sort(key=lambda card: -card.created_at)
    if slug:
        shown |= {"board": slug, "exists": bool(chosen), "counts": chosen[0].counts() if chosen else {}}
    else:
        shown["boards"] = [_counted(board) for board in chosen]
    return shown | {"cards": [card_json(card) for card in found[:limit]], "truncated": len(found) > limit}


def one_card(caller: Caller, card_id: str, slug: str) -> dict[str, Any]:
    """Give one card.

    A client also sees the cards of its own epics, where they are on the board that the epic was sent to.
    """
    seen, problem = boards.seen_by(caller), None
    for board in boards.existing().values():
        if slug not in ("", board.slug):
            continue
        try:
            card = board.card(card_id)
        except BridgeError as error:
            if board.slug in seen:
                problem = error
            continue
        if card is None:
            continue
        if board.slug in seen or _is_own(caller, card):
            return {"board": card.board, "card": card_json(card, whole=True)}
    if slug and slug not in seen:
        raise boards.not_found(slug, seen)
    where = f"board {slug}. Leave out board to look on all" if slug else "your boards. kanban_view lists their cards"
    raise problem or BridgeError("task_not_found", f"There is no card {clip(card_id, 80)!r} on {where}.", status=404)


def epic_cards(caller: Caller, epic: Epic) -> dict[str, Any]:
    linked, seen = linked_to(epic), boards.seen_by(caller) | {epic.board}
    if problem := linked.unreadable.get(epic.board):
        raise problem
    shown = [
        card_json(card, epic) if card.board in seen else {"id": card.id, "board": None, "flags": ["wrong_board"]}
        for card in linked.cards
    ]
    warnings = []
    for card in shown:
        if "wrong_board" in card["flags"]:
            where = f"board {card['board']}" if card["board"] else "another board"
            warnings.append(f"Card {card['id']} is on {where}, not {epic.board}.")
    warnings += [problem.message for slug, problem in linked.unreadable.items() if slug in seen]
    if len(shown) == MAX_LINKED:
        warnings.append(f"Only the newest {MAX_LINKED} cards are shown.")
    counts = Counter(card["status"] for card in shown if "status" in card)
    return {"cards": shown, "counts": dict(counts), "warnings": warnings}


def linked_to(epic: Epic) -> EpicCards:
    """Find an epic's cards on every board, the oldest first. Load the epic with its task and conversation.

    A card's own session_id is not used: in a gateway it names whichever turn began last, not the one that made it.
    """
    conversation = epic.task.conversation
    home = hermes.home_of(conversation.profile)
    ids = hermes_db.cards_created(home, conversation.session_id, MAX_LINKED) if home else set()
    cards: list[Card] = []
    unreadable = {}
    for board in boards.existing().values():
        try:
            cards += reversed(board.cards_of(ids, epic.mark, MAX_LINKED))
        except BridgeError as error:
            unreadable[board.slug] = error
    return EpicCards(sorted(cards, key=lambda card: card.created_at)[-MAX_LINKED:], unreadable)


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
        "flags": _flags_of(card, epic),
    }
    return shown | {"body": clip(card.body, limit)} if whole else shown


def _flags_of(card: Card, epic: Epic | None = None) -> list[str]:
    flags, peer = [], context_peer(card.body)
    if epic and card.board != epic.board:
        flags.append("wrong_board")
    if peer is None and peers.directory().enforce_context_peer:
        flags.append("missing_context_peer")
    wanted_peer = epic.context_peer if epic else ""
    if wanted_peer and peer not in (None, wanted_peer):
        flags.append("wrong_context_peer")
    return flags


def _existing(slugs: set[str]) -> list[BoardDatabase]:
    return [board for board in boards.existing().values() if board.slug in slugs]


def _counted(board: BoardDatabase) -> dict[str, Any]:
    try:
        counts = board.counts()
    except BridgeError as error:
        return {"board": board.slug, "error": error.as_json()["error"]}
    return {"board": board.slug, "counts": counts, "total": sum(counts.values())}


def _is_own(caller: Caller, card: Card) -> bool:
    own = Epic.objects.filter(task__holder=Holder.of(caller).name, board=card.board)
    epics = own.select_related("task__conversation")[:MAX_EPICS_SEARCHED]
    return any(card.id == linked.id for epic in epics for linked in linked_to(epic).cards)
