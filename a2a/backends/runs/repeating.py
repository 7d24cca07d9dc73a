"""What must be kept of a send so that it can be repeated, and when a repeat is certain to start nothing twice."""

import time
from typing import Any, Self

from pydantic import BaseModel

from a2a.backends.runs.gateway import GatewayApi
from hermesbridge.hermes.features import ApiFeatures
from hermesbridge.lib.text import digest

RETENTION_SHARE = 0.9
"""A send is repeated only within this share of the time for which Hermes keeps a key.

The rest allows for a slow request and for clocks that differ.
"""


class Send(BaseModel):
    """One `POST /v1/runs`. Hermes matches a repeat by its body and its session key too."""

    body: dict[str, Any]
    headers: dict[str, str]
    scope: str = ""
    """Stands for the profile and the API key, since Hermes keeps the keys of each pair apart."""
    made_at: float = 0
    remembered_seconds: int = 0

    def keyed(self, key: str, api: GatewayApi, features: ApiFeatures) -> Self:
        return self.model_copy(
            update={
                "headers": self.headers | {"Idempotency-Key": key},
                "scope": _scope(api),
                "made_at": time.time(),
                "remembered_seconds": features.remembers_keys_seconds,
            }
        )

    def why_unsafe(self, api: GatewayApi, features: ApiFeatures) -> str:
        """Say why Hermes might take a repeat for a new run, if it might."""
        seconds = min(self.remembered_seconds, features.remembers_keys_seconds) * RETENTION_SHARE
        if self.scope != _scope(api):
            return "Hermes's API key has changed since"
        return "" if 0 <= time.time() - self.made_at < seconds else "Hermes may have forgotten it since"


def _scope(api: GatewayApi) -> str:
    return digest(f"{api.profile}\0{api.key}")
