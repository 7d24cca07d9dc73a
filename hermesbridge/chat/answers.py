"""What becomes of `/pair_CODE`, `/yes_CODE` and `/no_CODE`."""

from django.db import transaction

from hermesbridge.approvals import queue
from hermesbridge.approvals.queue import Choice
from hermesbridge.chat import pairing, wording
from hermesbridge.chat.wording import own
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin.chat_terms import Part, Sender
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval, ChatMessage, PairedChat

_NOTHING = "This answer changed nothing."
_ONLY_DIRECT = "The bridge heeds only what you send yourself in a direct chat, and no forward or edit."


def obey(sender: Sender, word: str, code: str) -> list[Part]:
    """Act on a command, and give the reply."""
    if word == "pair":
        return [own(_pair(sender, code))]
    if not sender.is_direct:
        return [own(f"{_NOTHING} {_ONLY_DIRECT}")]
    chat = pairing.chat_of(sender)
    if chat is None:
        return [own(f"{_NOTHING} This chat is not paired with the bridge.")]
    message = chat.messages.filter(code=code).exclude(approval_id="").last()
    if message is None or not Approval.objects.filter(public_id=message.approval_id).exists():
        return [own(f"{_NOTHING} No request in this chat has that code.")]
    return _answer(chat, message, Choice.ONCE if word == "yes" else Choice.DENY)


def _pair(sender: Sender, code: str) -> str:
    if not sender.is_direct:
        pairing.spend(code)  # Others may have read it.
        return f"Nothing was paired. {_ONLY_DIRECT} Get a new code."
    if not pairing.complete(code, sender):
        return "Nothing was paired. That code is wrong, used or over ten minutes old. Get a new one."
    return "This chat is paired with the bridge. Requests for your approval now arrive here."


def _answer(chat: PairedChat, message: ChatMessage, choice: Choice) -> list[Part]:
    by = clip(f"the owner, in paired chat {chat.pk} on {chat.platform}", 120)
    try:
        with transaction.atomic():
            approval = queue.find(message.approval_id)
            if choice != Choice.DENY and (objection := _objection_to_a_yes(approval, message)):
                return [own(f"{_NOTHING} {objection}")]
            approval = queue.give(approval.public_id, choice, by)
        return [wording.outcome(queue.wait_for_effect(approval, choice), chat.platform)]
    except BridgeError as error:
        outcome = wording.outcome(queue.find(message.approval_id), chat.platform)
        return [outcome] if error.code == "approval_unconfirmed" else [own(_NOTHING), outcome]


def _objection_to_a_yes(approval: Approval, message: ChatMessage) -> str:
    if approval.current_state != Approval.State.WAITING:
        return ""  # The queue says how it ended.
    if wording.fingerprint(approval) != message.fingerprint:
        return "The request has changed since that message. Answer the newer one."
    if not wording.request(approval, message.code, message.chat.platform).is_whole:
        return "That request cannot be approved from a chat."
    return ""
