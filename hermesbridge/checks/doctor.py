"""Read-only checks. An app adds its own from its `checks` module or package:

    @doctor.check("outbox")
    def outbox() -> Iterator[doctor.Finding]:
        yield doctor.fail("3 replies are stuck.", "Start the runtime.") if stuck() else doctor.ok("Nothing is stuck.")

A check changes nothing, works with the server down, and waits at most `WAIT_SECONDS` for a peer. A feature that is
off is `ok`. A BridgeError that escapes is a failure, with its message.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeVar

from hermesbridge.errors import BridgeError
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
