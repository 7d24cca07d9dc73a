"""Read-only checks. An app adds its own from its `checks` module or package:

    @doctor.check("outbox")
    def outbox() -> Iterator[doctor.Finding]:
        yield doctor.fail("3 replies are stuck.", "Start the runtime.") if stuck() else doctor.ok("Nothing is stuck.")

A check changes nothing, works with the server down, and waits at most `WAIT_SECONDS` for a peer. A feature that is
off is `ok`. A BridgeError that escapes is a failure, with its message.

Short calls to servers on this machine, for the checks of `doctor`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import httpx
from asgiref.sync import async_to_sync

from hermesbridge.errors import BridgeError
from hermesbridge.lib import network
from hermesbridge.lib.network import DOCTOR_USER_AGENT
from hermesbridge.lib.text import clip
from hermesbridge.registry import Registry

WAIT_SECONDS = 3


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""
    name: str = ""
    """Given by a check that looks at several things, it follows the check's name: `plugin:default`."""


Check = TypeVar("Check", bound=Callable[[], Iterable[Finding]])
ConversationCheck = TypeVar("ConversationCheck", bound=Callable[[str], Iterable[Finding]])

_checks: Registry[tuple[str, Callable[[], Iterable[Finding]]]] = Registry("checks")
_conversation_checks: Registry[tuple[str, Callable[[str], Iterable[Finding]]]] = Registry("checks")


def ok(detail: str, *, name: str = "") -> Finding:
    return Finding("ok", detail, "", name)


def warn(detail: str, fix: str, *, name: str = "") -> Finding:
    return Finding("warn", detail, fix, name)


def fail(detail: str, fix: str, *, name: str = "") -> Finding:
    return Finding("fail", detail, fix, name)


def check(name: str) -> Callable[[Check], Check]:
    def register(function: Check) -> Check:
        _checks.add((name, function))
        return function

    return register


def conversation_check(name: str) -> Callable[[ConversationCheck], ConversationCheck]:
    """Register a check that runs only with `--conversation-key`, and takes the key."""

    def register(function: ConversationCheck) -> ConversationCheck:
        _conversation_checks.add((name, function))
        return function

    return register


def examine(conversation_key: str | None = None) -> Iterator[Finding]:
    for name, function in _checks:
        yield from run(name, function)
    if conversation_key is not None:
        for name, of_conversation in _conversation_checks:
            yield from run(name, partial(of_conversation, conversation_key))


def examine_named(names: Collection[str]) -> list[Finding]:
    """Run only the checks of these names."""
    return [finding for name, function in _checks if name in names for finding in run(name, function)]


def run(name: str, function: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """Run one check. Whatever goes wrong in it, the other checks still run."""
    findings: list[Finding] = []
    try:
        findings.extend(function())
    except BridgeError as error:
        findings.append(from_error(error))
    except Exception as error:
        findings.append(fail(f"The check could not finish: {type(error).__name__}: {error}", "Fix what it names."))
    return [replace(f, name=f"{name}:{f.name}" if f.name else name, detail=clip(f.detail, 2000)) for f in findings]


def lines(findings: Iterable[Finding]) -> Iterator[str]:
    """Word findings for a terminal."""
    for finding in findings:
        yield f"{finding.status:<5} {finding.name}: {finding.detail}"
        if finding.fix:
            yield f"      Fix: {finding.fix}"


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.status for finding in findings)
    return f"{counts['ok']} ok, {counts['warn']} to look at, {counts['fail']} failed."


def from_error(error: BridgeError, *, name: str = "") -> Finding:
    return fail(error.cause, error.remedy or "Fix what it names.", name=name)


MAX_BYTES = 1024 * 1024


class ProbeReply(NamedTuple):
    status: int
    body: dict[str, Any]
    """The JSON object that came, or an empty one."""


@async_to_sync
async def probe(url: str, headers: dict[str, str] | None = None, body: object = None) -> ProbeReply | None:
    """Send a GET, or a POST if there is a body. The answer is None if it does not come in time."""
    headers = {"User-Agent": DOCTOR_USER_AGENT, "Accept": "application/json, text/event-stream"} | (headers or {})
    try:
        # Only loopback is asked, so no proxy applies; and loading certificates would take longer than the call.
        async with (
            httpx.AsyncClient(trust_env=False, timeout=WAIT_SECONDS, verify=url.startswith("https:")) as client,
            client.stream("GET" if body is None else "POST", url, headers=headers, json=body) as response,
        ):
            return ProbeReply(response.status_code, await network.read_json(response.aiter_bytes(), MAX_BYTES))
    except httpx.HTTPError:
        return None
