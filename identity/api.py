"""`/api/v1/identity/`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from django.http import HttpRequest
from ninja import Query, Router
from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate.calls import audited_call
from hermesbridge.hermes_plugin.resolver import CardMention, Person, resolve
from hermesbridge.models import Group
from hermesbridge.web.rest import OBJECT, caller_of
from identity import peers, reports, snapshot
from identity.models import Account, Board, Peer

PAGE = 1000

router = Router(tags=["identity"])

_Id = Annotated[StrictStr | StrictInt, Field(description="Text, or a whole number of any length.")]
_Offset = Annotated[int, Query(ge=0, le=10**9)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PeerBody(_Body):
    name: str
    owner: bool | None = Field(None, description="Left out, a new peer is no owner and an existing one stays as it is.")


class AccountBody(_Body):
    platform: str
    id: _Id
    peer: str
    replace: bool = Field(False, description="Move the account if it belongs to another peer.")


class BoardBody(_Body):
    slug: str
    peer: str


class WhoQuery(_Body):
    """An account (`platform` and `id`), or a card (`body`, `board` or both)."""

    platform: str | None = None
    id: _Id | None = None
    body: str | None = None
    board: str | None = None


@router.get("", response=OBJECT)
async def get_identity(request: HttpRequest) -> dict[str, Any]:
    """Everything, in the form of the snapshot."""
    async with audited_call(caller_of(request), "identity.get", Group.IDENTITY):
        return {"ok": True, **peers.directory().as_json()}


@router.post("resolve", response=OBJECT)
async def resolve_peer(request: HttpRequest, question: WhoQuery) -> dict[str, Any]:
    """Say which peer this would be, and why."""
    async with audited_call(caller_of(request), "identity.resolve", Group.IDENTITY):
        return {"ok": True, **asdict(await pools.slow(resolve, peers.directory(), _subject(question)))}


@router.get("peers", response=OBJECT)
async def list_peers(request: HttpRequest, offset: _Offset = 0) -> dict[str, Any]:
    return await _page(request, "peers", Peer.objects.values_list("name", "is_owner"), ("name", "owner"), offset)


@router.post("peers", response=OBJECT)
async def put_peer(request: HttpRequest, peer: PeerBody) -> dict[str, Any]:
    """Make a peer, or set whether it is an owner."""
    return await _change(request, "put_peer", peer.name, lambda: peers.put_peer(peer.name, owner=peer.owner))


@router.delete("peers/{name}", response=OBJECT)
async def remove_peer(request: HttpRequest, name: str) -> dict[str, Any]:
    """Remove a peer with its accounts and boards. Honcho keeps its memories."""
    return await _change(request, "remove_peer", name, lambda: peers.remove_peer(name))


@router.get("accounts", response=OBJECT)
async def list_accounts(request: HttpRequest, offset: _Offset = 0) -> dict[str, Any]:
    rows = Account.objects.values_list("platform", "user_id", "peer__name")
    return await _page(request, "accounts", rows, ("platform", "id", "peer"), offset)


@router.post("accounts", response=OBJECT)
async def put_account(request: HttpRequest, account: AccountBody) -> dict[str, Any]:
    """Map an account to a peer, which is made if it is new."""
    return await _change(
        request,
        "put_account",
        f"{account.platform} {account.id} to {account.peer}",
        lambda: peers.put_account(account.platform, str(account.id), account.peer, replace=account.replace),
    )


@router.delete("accounts/{platform}/{path:id}", response=OBJECT)
async def remove_account(request: HttpRequest, platform: str, id: str) -> dict[str, Any]:
    return await _change(request, "remove_account", f"{platform} {id}", lambda: peers.remove_account(platform, id))


@router.get("boards", response=OBJECT)
async def list_identity_boards(request: HttpRequest, offset: _Offset = 0) -> dict[str, Any]:
    return await _page(request, "boards", Board.objects.values_list("slug", "peer__name"), ("slug", "peer"), offset)


@router.post("boards", response=OBJECT)
async def put_board(request: HttpRequest, board: BoardBody) -> dict[str, Any]:
    """Set a board's default peer, which is made if it is new."""
    subject = f"{board.slug} to {board.peer}"
    return await _change(request, "put_board", subject, lambda: peers.put_board(board.slug, board.peer))


@router.delete("boards/{slug}", response=OBJECT)
async def remove_board(request: HttpRequest, slug: str) -> dict[str, Any]:
    return await _change(request, "remove_board", slug, lambda: peers.remove_board(slug))


@router.get("unmapped", response=OBJECT)
async def list_unmapped(request: HttpRequest, offset: _Offset = 0) -> dict[str, Any]:
    """Accounts that wrote to Hermes and have no peer, the latest first."""
    rows = reports.still_unmapped().values_list("platform", "user_id", "name", "seen_at")
    return await _page(request, "unmapped", rows, ("platform", "id", "name", "seen_at"), offset)


def _subject(question: WhoQuery) -> Person | CardMention:
    is_card = question.body is not None or question.board is not None
    is_account = question.platform is not None or question.id is not None
    if is_card and not is_account:
        return CardMention(question.body or "", question.board or "default")
    if not is_card and question.platform and question.id is not None:
        return Person(question.platform, str(question.id))
    remedy = "Give an account's platform and id, or else a card's body and board."
    raise BridgeError("invalid_arguments", "The question names neither an account nor a card alone.", remedy)


async def _page(request: HttpRequest, name: str, rows: Any, keys: tuple[str, ...], offset: int) -> dict[str, Any]:
    async with audited_call(caller_of(request), f"identity.list_{name}", Group.IDENTITY):
        found = await pools.lookups(lambda: list(rows[offset : offset + PAGE + 1]))
    items = [dict(zip(keys, row, strict=True)) for row in found[:PAGE]]
    return {"ok": True, name: items, "next_offset": offset + PAGE if len(found) > PAGE else None}


async def _change(request: HttpRequest, name: str, subject: str, change: Callable[[], object]) -> dict[str, Any]:
    async with audited_call(caller_of(request), f"identity.{name}", Group.IDENTITY, writes=True, subject=subject):
        await pools.storing(change)
        # The change has tried this already, but could only log a failure.
        await pools.storing(snapshot.publish)
    return {"ok": True}
