"""What one client is shown of the boards, of a card and of an epic. All of it reads files."""

from collections import Counter
from typing import Any

from a2a.kanban import boards, cards
from a2a.kanban.reader import Board, Card
from a2a.ledger.holders import Holder
from a2a.models import Epic
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip

MAX_EPICS_SEARCHED = 20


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
    return shown | {"cards": [cards.card_json(card) for card in found[:limit]], "truncated": len(found) > limit}


def one_card(caller: Caller, card_id: str, slug: str) -> dict[str, Any]:
    """Give one card.

    A client also sees the cards of its own epics, where they are on the board that the epic was sent to.
    """
    seen, problem = boards.seen_by(caller), None
    for board in boards.existing().values():
        if slug in ("", board.slug):
            try:
                card = board.card(card_id)
            except BridgeError as error:
                problem = error if board.slug in seen else problem
                continue
            if card and (board.slug in seen or _is_own(caller, card)):
                return {"board": card.board, "card": cards.card_json(card, whole=True)}
    if slug and slug not in seen:
        raise boards.not_found(slug, seen)
    where = f"board {slug}. Leave out board to look on all" if slug else "your boards. kanban_view lists their cards"
    raise problem or BridgeError("task_not_found", f"There is no card {clip(card_id, 80)!r} on {where}.", status=404)


def epic_cards(caller: Caller, epic: Epic) -> dict[str, Any]:
    linked, seen = cards.linked_to(epic), boards.seen_by(caller) | {epic.board}
    if problem := linked.unreadable.get(epic.board):
        raise problem
    shown = [
        cards.card_json(card, epic) if card.board in seen else {"id": card.id, "board": None, "flags": ["wrong_board"]}
        for card in linked.cards
    ]
    warnings = [
        f"Card {card['id']} is on {'board ' + card['board'] if card['board'] else 'another board'}, not {epic.board}."
        for card in shown
        if "wrong_board" in card["flags"]
    ]
    warnings += [problem.message for slug, problem in linked.unreadable.items() if slug in seen]
    if len(shown) == cards.MAX_LINKED:
        warnings.append(f"Only the newest {cards.MAX_LINKED} cards are shown.")
    counts = Counter(card["status"] for card in shown if "status" in card)
    return {"cards": shown, "counts": dict(counts), "warnings": warnings}


def _existing(slugs: set[str]) -> list[Board]:
    return [board for board in boards.existing().values() if board.slug in slugs]


def _counted(board: Board) -> dict[str, Any]:
    try:
        counts = board.counts()
    except BridgeError as error:
        return {"board": board.slug, "error": error.as_json()["error"]}
    return {"board": board.slug, "counts": counts, "total": sum(counts.values())}


def _is_own(caller: Caller, card: Card) -> bool:
    own = Epic.objects.filter(task__holder=Holder.of(caller).name, board=card.board)
    epics = own.select_related("task__conversation")[:MAX_EPICS_SEARCHED]
    return any(card.id == linked.id for epic in epics for linked in cards.linked_to(epic).cards)
