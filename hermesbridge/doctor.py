"""Checks: the one way in which the bridge tells the owner that something is wrong, or has no effect yet.

    @doctor.check("outbox")
    def outbox() -> Iterator[doctor.Finding]:
        if stuck():
            yield doctor.fail("3 replies are stuck.", "Start the runtime.")
        else:
            yield doctor.ok("Nothing is stuck.")

Its app adds the check to `hooks.checks`. A check changes nothing, works with the server down, and waits at most
`WAIT_SECONDS` for a peer. A feature that is off is `ok`. A BridgeError that escapes is a failure, with its message.

A check may name a model and its fields. It is then given a row, and calls no peer. `doctor` runs it on every row, and
the admin and the command line show what it finds when one of those fields changes. A value that can never work is no
check's business: its model refuses it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import httpx
from asgiref.sync import async_to_sync
from django.db.models import Model

from hermesbridge import hooks
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network, program
from hermesbridge.lib.network import DOCTOR_USER_AGENT
from hermesbridge.lib.text import clip
from hermesbridge.models import BridgeSettings, SettingsModel

WAIT_SECONDS = 3


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""
    name: str = ""
    """Given by a check that looks at several things, it follows the check's name: `plugin:default`."""


class Note(Finding):
    """Nothing is wrong, yet the owner should see it beside the setting, as when a switch holds that setting back."""


@dataclass(frozen=True)
class Check:
    name: str
    find: Callable[..., Iterable[Finding]]
    model: type[Model] | None = None
    fields: tuple[str, ...] = ()
    """The fields that it concerns. The admin shows its findings beside the first."""


def check(
    name: str, model: type[Model] | None = None, *fields: str
) -> Callable[[Callable[..., Iterable[Finding]]], Check]:
    return lambda find: Check(name, find, model, fields)


def note(detail: str, *, name: str = "") -> Finding:
    return Note("ok", detail, "", name)


def ok(detail: str, *, name: str = "") -> Finding:
    return Finding("ok", detail, "", name)


def warn(detail: str, fix: str, *, name: str = "") -> Finding:
    return Finding("warn", detail, fix, name)


def fail(detail: str, fix: str, *, name: str = "") -> Finding:
    return Finding("fail", detail, fix, name)


def examine(conversation_key: str | None = None) -> Iterator[Finding]:
    for each in hooks.checks:
        yield from _run_on_all(each)
    if conversation_key is not None:
        for each in hooks.conversation_checks:
            yield from run(each.name, partial(each.find, conversation_key))


def examine_named(names: Collection[str]) -> list[Finding]:
    """Run only the checks of these names."""
    return [finding for each in hooks.checks if each.name in names for finding in _run_on_all(each)]


def _run_on_all(check: Check) -> list[Finding]:
    if check.model is None:
        return run(check.name, check.find)
    rows: Iterable[Model]
    if issubclass(check.model, SettingsModel):
        rows = [check.model.load()]
    else:
        rows = check.model._default_manager.all()
    findings = [finding for row in rows for finding in run(check.name, partial(check.find, row))]
    return list(dict.fromkeys(findings))


def remarks_on(row: Model, changed: Collection[str] | None = None) -> dict[str, str]:
    """Give by field what the owner should know of a row: all of it, or what concerns the fields that have changed."""
    remarks: dict[str, list[str]] = defaultdict(list)
    for each in hooks.checks:
        if each.model is None or not isinstance(row, each.model):
            continue
        if changed is not None and set(changed).isdisjoint(each.fields):
            continue
        for finding in run(each.name, partial(each.find, row)):
            if finding.status != "ok" or isinstance(finding, Note):
                remarks[each.fields[0]].append(f"{finding.detail} {finding.fix}".strip())
    return {field: " ".join(sentences) for field, sentences in remarks.items()}


def behind_the_kill_switch(model: type[SettingsModel], field: str) -> Check:
    """Make the check of a switch that does nothing while the kill switch is on."""

    def find(row: Model) -> Iterator[Finding]:
        if getattr(row, field) and BridgeSettings.load().read_only:
            yield note(
                f"{field} does nothing while the kill switch is on. Turn that off on the dashboard, or with "
                f"`{program.NAME} config set read_only false`.",
                name=field,
            )

    return Check("kill_switch", find, model, (field,))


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
