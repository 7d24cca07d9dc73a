"""Every way in which Hermes's versions differ for the bridge. No other module compares version numbers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from hermesbridge.errors import BridgeError
from hermesbridge.hermes import installation
from hermesbridge.lib.nested import dig

OLDEST = "0.19"
MAX_REQUEST_BYTES = 10_000_000
"""The gateway of every version refuses a larger body."""


@dataclass(frozen=True)
class ApiFeatures:
    """What a running gateway can do, by its own word."""

    loads_history: bool = False
    """A run that names a session continues it, with tool results and summaries."""
    answers_approvals_by_id: bool = False
    """Earlier gateways may show an id, but give an answer to whichever request is oldest."""
    remembers_keys_seconds: int = 0
    """How long a run's `Idempotency-Key` is kept, also through a restart."""
    takes_corrections: bool = False
    """A run can be steered."""

    @classmethod
    def from_capabilities(cls, capabilities: Mapping[str, Any]) -> Self:
        # The first two have no flag of their own. They came in the same release as idempotency.
        keys = dig(capabilities, "features", "runs_idempotency")
        seconds, offered = dig(keys, "retention_seconds"), dig(keys, "supported") is True
        durable = offered and dig(keys, "durable") is True and isinstance(seconds, int)
        remembered = min(max(seconds, 0), 365 * 86_400) if durable else 0
        return cls(offered, offered, remembered, dig(capabilities, "features", "run_steer") is True)


@dataclass(frozen=True)
class InstalledFeatures:
    """What must be known while no gateway runs, and so follows from the installed version."""

    supported: bool
    has_key_per_profile: bool
    """Where it does not, a key in a profile's `.env` makes the gateway drop that profile's chat platforms."""
    reads_gateway_api_block: bool
    """`gateway.api_server` in config.yaml."""
    keeps_notes_from_strangers: bool
    """USER.md goes to Honcho only for the peer that `peerName` names."""
    multiplexes_by_default: bool
    needs_honcho_peer: bool
    """A session with no user id and no `peerName` has Honcho off."""
    keeps_memory_provider: bool
    """The API starts a session's provider once, and not for each run."""
    retries_mcp_servers: bool

    @classmethod
    def of(cls, version: str) -> Self:
        """Give the features of an installation.

        An unknown version is taken for the newest, since the layouts of the old ones all tell theirs.
        """

        def since(release: str) -> bool:
            return not version or _numbers(version) >= _numbers(release)

        return cls(
            supported=since(OLDEST),
            has_key_per_profile=since("0.20"),
            reads_gateway_api_block=since("0.20"),
            keeps_notes_from_strangers=since("0.20.5"),
            multiplexes_by_default=since("0.21.5"),
            needs_honcho_peer=since("0.21.5"),
            keeps_memory_provider=since("0.21.5"),
            retries_mcp_servers=since("0.22"),
        )


def installed() -> InstalledFeatures:
    found = None
    with suppress(BridgeError, OSError):
        found = installation.find()
    return InstalledFeatures.of(found.version if found else "")


def default_approval_seconds(request: Mapping[str, Any]) -> int:
    """Say how long Hermes waits for an answer unless configured. It grew in the release that gave requests an id."""
    return 300 if request.get("request_id") else 60


def run_is_whole(ending: Mapping[str, Any], *, has_spoken: bool) -> bool:
    """Tell whether a run's last event rules out half a turn. Earlier gateways call every turn completed, and no more.

    Later ones still do so when the model keeps answering nothing, so it must have spoken since its last tool.
    """
    return ending.get("completed") is True and has_spoken


def resumes_one_shots(usage_file: Mapping[str, Any]) -> bool:
    """Tell whether the Hermes that wrote this obeys `-z --resume`.

    One without this field ignores the flag in silence.
    """
    return "turn_exit_reason" in usage_file


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:3]))
