"""Calls to Hermes's gateway API, for one profile."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from a2a import hermes_http
from a2a.backend_interface import Claim
from a2a.ledger.states import NotTaken
from a2a.task_tools import terms
from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.hermes.features import ApiFeatures
from hermesbridge.hermes_plugin.terms import CANNOT_ATTACH
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig, listed
from hermesbridge.lib.text import clip


class GatewayReply(NamedTuple):
    status: int
    body: dict[str, Any]
    retry_after: str
    has_worked: bool

    def refusal(self) -> BridgeError:
        """Say what a status other than success means."""
        said = dig(self.body, "error", "message") or self.body.get("error")
        detail = f"HTTP {self.status}: {clip(str(said or 'no reason given'), 300)}"
        if self.status in hermes_http.BUSY:
            return hermes_http.busy(self.status, detail, self.retry_after)
        if self.status in (401, 403):
            remedy = f"Run `hermes gateway restart` if its key has changed, or check `{program.NAME} config show`."
            return NotTaken("a2a_auth", "Hermes refused the API key.", remedy, expected_back=self.has_worked)
        code = "a2a_not_found" if self.status == 404 else "a2a_http"
        return BridgeError(code, f"Hermes answered {detail}.", "See its gateway's log.", status=503)

    def plugin_fault(self) -> BridgeError | None:
        """Say why the plugin's route did not take a request, if the plugin is the reason."""
        if dig(self.body, "error", "code") == CANNOT_ATTACH:
            return terms.not_attached(clip(str(dig(self.body, "error", "message")), 300))
        return terms.no_plugin() if self.status in (404, 405) else None


def missing_key(profile: str) -> BridgeError:
    return BridgeError(
        "a2a_auth",
        f"Profile {profile} has no API_SERVER_KEY of its own.",
        f"Run `{program.NAME} connect hermes` to give it one.",
        status=503,
    )


class GatewayApi:
    def __init__(self, profile: str = "default") -> None:
        try:
            found = hermes.gateway()
        except BridgeError as error:
            raise NotTaken(error.code, error.cause, error.remedy) from None
        self.endpoint = found.url
        self.profile = profile
        self._base = found.url if profile == "default" else f"{found.url}/p/{quote(profile, safe='')}"
        # Hermes 0.19 takes the default profile's key for every profile, and later ones only the profile's own.
        self._keys = list(dict.fromkeys(filter(None, (hermes.profile_key(profile), found.key))))
        self.key = self._keys[0]

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: dict[str, str] | None = None,
        claim: Claim | None = None,
    ) -> GatewayReply:
        """Raises NotTaken if the request never left, and httpx.HTTPError if it may have arrived."""
        answer = await self._request(self.key, method, path, body, headers, claim)
        # A send is made with the key that its preparation found, since that key is part of its identity.
        if answer.status == 401 and headers is None:
            for key in (key for key in self._keys if key != self.key):
                if (other := await self._request(key, method, path, body)).status != 401:
                    self.key = key
                    return other
        return answer

    async def _request(
        self,
        key: str,
        method: str,
        path: str,
        body: object,
        headers: dict[str, str] | None = None,
        claim: Claim | None = None,
    ) -> GatewayReply:
        try:
            async with hermes_http.stream(
                method, self._base + path, _bearer(key) | (headers or {}), body, claim
            ) as response:
                said, retry_after = await hermes_http.read_object(response), response.headers.get("Retry-After", "")
                return GatewayReply(response.status_code, said, retry_after, hermes_http.has_answered(self.endpoint))
        except hermes_http.NEVER_SENT:
            raise self._unreachable() from None

    async def get(self, path: str) -> GatewayReply:
        """Read from the gateway. That may always be repeated, so any failure to get an answer is NotTaken."""
        try:
            return await self.request("GET", path)
        except httpx.HTTPError:
            raise self._unreachable() from None

    async def features(self) -> ApiFeatures:
        """Asked afresh each time, since Hermes may be updated while the bridge runs."""
        answer = await self.get("/v1/capabilities")
        if answer.status not in (200, 404):
            raise answer.refusal()
        return ApiFeatures.from_capabilities(answer.body)

    async def events(self, run_id: str, after: int | None = None) -> AsyncGenerator[dict[str, Any], None]:
        """Give a run's events, until the stream ends or breaks. Only those that have a `seq` can be read again."""
        url = f"{self._base}/v1/runs/{quote(run_id, safe='')}/events"
        headers = _bearer(self.key) | ({} if after is None else {"Last-Event-ID": str(after)})
        with suppress(httpx.HTTPError, ValueError):
            async with hermes_http.stream("GET", url, headers) as response:
                if response.status_code == 200:
                    async for event in hermes_http.events(response):
                        yield event

    async def require_profile(self) -> None:
        """Raise unless the gateway serves this profile.

        Without multiplexing, it answers for any name as its default.
        """
        if self.profile == "default":
            return
        answer = await self.get("/v1/models")
        if answer.status == 401 and not hermes.profile_key(self.profile):
            # Unless the default profile refuses the key too, which is what a gateway does until it is restarted.
            await GatewayApi().features()
            raise missing_key(self.profile)
        if answer.status not in (200, 404):
            raise answer.refusal()
        models = listed(answer.body, "data")
        # The first is the profile, where `hermes-agent` stands for the default. Any others are aliases of models.
        served = dig(models[0], "id") if models else None
        if served != self.profile or served == "hermes-agent":
            raise BridgeError(
                "unsupported_profile",
                f"Hermes's gateway does not serve profile {self.profile}.",
                "Check `hermes profile list`, run `hermes config set gateway.multiplex_profiles true`, then `hermes "
                "gateway restart`.",
            )

    def _unreachable(self) -> NotTaken:
        return NotTaken(
            "a2a_unreachable",
            f"Hermes's gateway does not answer at {self.endpoint}.",
            "Start it: `hermes gateway run`.",
            expected_back=hermes_http.has_answered(self.endpoint),
        )


def _bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}
