"""Calls to Hermes's gateway API, for one profile."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from a2a.backends import http, sse
from a2a.backends.base import Claim
from a2a.ledger.moves import NotTaken
from hermesbridge import hermes, program
from hermesbridge.errors import BridgeError
from hermesbridge.formats.trees import dig, listed
from hermesbridge.text import clip


class Answer(NamedTuple):
    status: int
    body: dict[str, Any]
    retry_after: str

    def refusal(self) -> BridgeError:
        """What a status other than success means."""
        said = dig(self.body, "error", "message") or self.body.get("error") or "no reason given"
        detail = f"HTTP {self.status}: {clip(str(said), 300)}"
        if self.status in http.BUSY:
            return http.busy(self.status, detail, self.retry_after)
        if self.status in (401, 403):
            remedy = f"Run `hermes gateway restart` if its key has changed, or check `{program.NAME} config show`."
            return BridgeError("a2a_auth", f"Hermes refused the API key. {remedy}", status=503)
        code = "a2a_not_found" if self.status == 404 else "a2a_http"
        return BridgeError(code, f"Hermes answered {detail}. See its gateway's log.", status=503)


class GatewayApi:
    def __init__(self, profile: str = "default") -> None:
        try:
            found = hermes.gateway()
        except BridgeError as error:
            raise NotTaken(error.code, error.message) from None
        self.endpoint = found.url
        self.profile = profile
        self._base = found.url if profile == "default" else f"{found.url}/p/{quote(profile, safe='')}"
        self._headers = {"Authorization": f"Bearer {found.key}"}

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: dict[str, str] | None = None,
        claim: Claim | None = None,
    ) -> Answer:
        """Raises NotTaken if the request never left, and httpx.HTTPError if it may have arrived."""
        try:
            async with http.stream(method, self._base + path, self._headers | (headers or {}), body, claim) as response:
                retry_after = response.headers.get("Retry-After", "")
                return Answer(response.status_code, await http.read_object(response), retry_after)
        except http.NEVER_SENT:
            raise self._unreachable() from None

    async def get(self, path: str) -> Answer:
        """A look, which may always be repeated: any failure to get an answer is NotTaken."""
        try:
            return await self.request("GET", path)
        except httpx.HTTPError:
            raise self._unreachable() from None

    async def events(self, run_id: str) -> AsyncGenerator[dict[str, Any], None]:
        """A run's events, until the stream ends or breaks. Hermes lets them be read only once."""
        url = f"{self._base}/v1/runs/{quote(run_id, safe='')}/events"
        with suppress(httpx.HTTPError, ValueError):
            async with http.stream("GET", url, self._headers) as response:
                if response.status_code == 200:
                    async for data in sse.events(response.aiter_bytes()):
                        yield http.parse_object(data)

    async def require_profile(self) -> None:
        """Without multiplexing, Hermes answers for any profile's name as its default."""
        if self.profile == "default":
            return
        answer = await self.get("/v1/models")
        if answer.status not in (200, 404):
            raise answer.refusal()
        models = listed(answer.body, "data")
        # The first is the profile, where `hermes-agent` stands for the default. Any others are aliases of models.
        served = dig(models[0], "id") if models else None
        if served != self.profile or served == "hermes-agent":
            raise BridgeError(
                "unsupported_profile",
                f"Hermes's gateway does not serve profile {self.profile}. Check `hermes profile list`, run "
                "`hermes config set gateway.multiplex_profiles true`, then `hermes gateway restart`.",
            )

    def _unreachable(self) -> NotTaken:
        return NotTaken(
            "a2a_unreachable", f"Hermes's gateway does not answer at {self.endpoint}. Start it: `hermes gateway run`."
        )
