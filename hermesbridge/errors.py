"""The project's one error type."""

from typing import Any


class BridgeError(Exception):
    """A refusal or failure whose message names the cause and the remedy.

    `code` is public and stable. `retryable` promises that repeating the call cannot do anything twice.
    `status` is the HTTP status that REST answers with.
    """

    def __init__(self, code: str, message: str, *, retryable: bool = False, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retryable = retryable
        self.status = status

    def as_json(self) -> dict[str, Any]:
        return {"ok": False, "error": {"code": self.code, "message": self.message}, "retryable": self.retryable}
