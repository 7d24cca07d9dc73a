"""The project's one error type."""

from typing import Any


class BridgeError(Exception):
    """A refusal or failure, with its cause and its remedy. People and models are shown both, as one `message`.

    `code` is public and stable. `retryable` promises that repeating the call cannot do anything twice.
    `status` is the HTTP status that REST answers with. `retry_after` is the seconds to wait, and implies `retryable`.
    """

    def __init__(
        self,
        code: str,
        cause: str,
        remedy: str = "",
        *,
        retryable: bool = False,
        retry_after: int = 0,
        status: int = 400,
    ) -> None:
        self.code = code
        self.cause = cause
        self.remedy = remedy
        self.message = f"{cause} {remedy}" if remedy else cause
        self.retryable = retryable or bool(retry_after)
        self.retry_after = retry_after
        self.status = status
        super().__init__(self.message)

    def as_json(self) -> dict[str, Any]:
        said = {"ok": False, "error": {"code": self.code, "message": self.message}, "retryable": self.retryable}
        return said | {"retry_after": self.retry_after} if self.retry_after else said

    @property
    def headers(self) -> dict[str, str]:
        """What an HTTP answer that reports it says besides."""
        return {"retry-after": str(self.retry_after)} if self.retry_after else {}
