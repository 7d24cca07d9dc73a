"""One row of every kind that the admin lists, with the given text wherever text can come from outside.

It needs Django: call `fill` in pytest's own process, or `fill_in(bridge, text)`.
"""

from datetime import timedelta


def fill_in(bridge, text):
    bridge.run("shell", "--command", f"from tests.support.records import fill; fill({text!r})")


def fill(text):
    from django.utils import timezone

    from a2a.models import Conversation, Epic, Project, Task, TaskEvent, Worker
    from hermesbridge import config
    from hermesbridge.models import Approval, AuditRecord, Client, PairedChat
    from hermesbridge.models.oauth import OAuthApp, OAuthGrant
    from identity.models import Account, Board, FlaggedCard, Peer, PeerGrant, UnmappedAccount
    from molecule.models import Chat, Delivery, Message
    from tools.models import Change, Process, RemoteRule, Root, RootGrant, Rule
    from tools.models.commands import FlaggedFile

    client = Client.objects.create(name="filled", token_hash="none")
    root = Root.objects.create(path=f"/nowhere/{text}")
    RootGrant.objects.create(client=client, root=root)
    Rule.objects.create(command=f"sh '{text}'", root=root)
    RemoteRule.objects.create(root=root, project=text, address=text)
    for outcome in ("ok", "command_not_allowed"):
        said = {"tool": text, "subject": text, "detail": text}
        AuditRecord.objects.create(client=client.name, **said, outcome=outcome, duration_ms=3)
    asked = dict.fromkeys(("command", "folder", "reason", "rule", "note"), text) | {"rights": [text]}
    times = dict.fromkeys(("approve_by", "lapses_at"), timezone.now() + timedelta(hours=1))
    Approval.objects.create(source="workbench", client=client.name, **asked, **times)
    config.change({"oauth_enabled": True})  # A grant lasts only while it is on.
    app = OAuthApp.objects.create(client_id="filled", name=text, created=timezone.now())
    addresses = {"resource": text, "redirect_uri": f"https://app.example/{text}"}
    OAuthGrant.objects.create(app=app, client=client, **addresses, expires_at=times["lapses_at"])
    PairedChat.objects.create(profile=text, platform="telegram", chat_id=text, user_id=text, name=text)
    new_link = [[0, 0], "/nowhere/link", None, [f"link:{text}"]]  # Its diff needs nothing from the store.
    Change.objects.create(client_name=client.name, summary=text, token="t", kept_bytes=1, files=[], steps=[new_link])
    Process.objects.create(client_name=client.name, command=text, workdir=text, sandboxed=True)
    FlaggedFile.objects.create(client_name=client.name, path=f"/nowhere/{text}", source=text)

    owned = {"holder": f"client:{client.pk}"}
    conversation = Conversation.objects.create(**owned, client=client, key=text, context_id=text, profile=text)
    ended = {"conversation": conversation, "state": "failed", "result": text, "usage": {"total_tokens": 1200}}
    ended |= {"error_code": "hermes_failed", "error_message": text, "hermes_id": text}
    task = Task.objects.create(**owned, **ended, kind="epic", idempotency_key=text)
    TaskEvent.objects.create(task=task, name="failed", detail=text)
    Epic.objects.create(task=task, project_path=text, board="garden", board_reason=text, context_peer=text, mark="m")
    Task.objects.create(**owned, **ended, kind="worker")
    Worker.objects.create(conversation=conversation, folder=text, first_task=text)
    Project.objects.bulk_create([Project(folder=f"/nowhere/{text}", board="garden")])

    [peer] = Peer.objects.bulk_create([Peer(name="ada")])
    Account.objects.bulk_create([Account(platform="discord", user_id=text, peer=peer)])
    Board.objects.create(slug="garden", peer=peer)
    PeerGrant.objects.create(client=client, peer=peer)
    UnmappedAccount.objects.create(platform=text, user_id=text, name=text)
    FlaggedCard.objects.create(board=text, card=text, peer=text)

    chat = Chat.objects.create(name=text, last_sender=text, callback_url=text, conversation=conversation)
    message = Message.objects.create(chat=chat, name=text, task=task, callback_url=text)
    Delivery.objects.create(
        message=message,
        status="failed",
        task_public_id=task.public_id,
        task_state="failed",
        content=text,
        last_error=text,
    )
