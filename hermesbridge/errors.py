"""The project's one error type."""

from typing import Any


class BridgeError(Exception):
    """A refusal or failure, with its cause and its remedy. People and models are shown both, as one `message`.

    `code` is public and stable. `retryable` promises that repeating the call cannot do anything twice.
    `status` is the HTTP status that REST answers with.
    """

    def __init__(self, code: str, cause: str, remedy: str = "", *, retryable: bool = False, status: int = 400) -> None:
        self.code = code
        self.cause = cause
        self.remedy = remedy
        self.message = f"{cause} {remedy}" if remedy else cause
        self.retryable = retryable
        self.status = status
        super().__init__(self.message)

    def as_json(self) -> dict[str, Any]:
        return {"ok": False, "error": {"code": self.code, "message": self.message}, "retryable": self.retryable}
