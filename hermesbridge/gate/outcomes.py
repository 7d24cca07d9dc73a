"""This module works out what a call's audit record says of how it went."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from hermesbridge.errors import BridgeError
from hermesbridge.links import Ids, ids_in
from hermesbridge.models import AuditRecord

_ABOUT_CONTENT = (400, 409, 422)
"""An error with one of these statuses finds fault with what was sent, and may quote that or a file."""
_FROM_A_QUOTATION = re.compile(r"""(?:(?<!\w)['"“]|\n).*""", re.DOTALL)


class PartlyRefused(str):
    """A tool's text, when the tool did only a part of what was asked. The errors go on the call's record."""

    errors: Sequence[BridgeError]

    def __new__(cls, text: str, errors: Sequence[BridgeError]) -> Self:
        self = super().__new__(cls, text)
        self.errors = errors
        return self


@dataclass
class AuditEntry:
    """The audit record of a call in progress."""

    subject: str = ""
    outcome: str = AuditRecord.OK
    detail: str = ""
    links: Ids = field(default_factory=dict)

    def refuse(self, error: BridgeError) -> None:
        self.outcome, self.detail = error.code, _reason(error)

    def read(self, reply: object) -> None:
        """Take from a reply the records that it names, and any failure that it reports without raising."""
        if isinstance(reply, PartlyRefused) and reply.errors:
            self.outcome = AuditRecord.PARTLY_REFUSED
            self.detail = " ".join(f"{error.code}: {_reason(error)}" for error in reply.errors)
        elif isinstance(reply, dict):
            self.links |= ids_in(reply)
            self.subject = self.subject or next((each for each in self.links.values() if isinstance(each, str)), "")
            error = reply["error"] if isinstance(reply.get("error"), dict) else {}
            self.detail = str(error.get("message", self.detail))
            if reply.get("ok") is False:
                self.outcome = str(error.get("code", "failed"))


def _reason(error: BridgeError) -> str:
    return _FROM_A_QUOTATION.sub("…", error.cause) if error.status in _ABOUT_CONTENT else error.cause
