"""The first promise: a program that follows a release's manual keeps working."""

import ast
import json
from typing import NamedTuple

from tests.releases.names import public_names
from tests.releases.recording import RELEASES, answers, assert_holds
from tests.support.bridge import Client
from tests.support.processes import CHECKOUT


class Break(NamedTuple):
    """A documented name or default that has changed, because users gain by that."""

    then: str
    now: str | None
    upgrade_step: str
    """Words of the step that the changelog gives."""


BREAKS = [
    Break(
        "setting molecule_shared_conversation = true",
        "setting molecule_shared_conversation = false",
        "molecule_shared_conversation",
    ),
]


def test_every_name_that_its_manual_showed_is_still_offered(version):
    replacements = {each.then: each.now for each in BREAKS}
    lines = (RELEASES / version / "names.txt").read_text(encoding="utf-8").splitlines()
    names_then, required_then = split(filter(None, (replacements.get(line, line) for line in lines)))
    names, required = split(public_names())
    assert names_then - names == set()
    # An argument may become optional, but none may become required.
    assert {name: required[name] for name in required_then if not required[name] <= required_then[name]} == {}


def split(lines):
    """Give the names, and the required arguments of those that are commands or tools."""
    parts = [line.partition(" requires ") for line in lines]
    return {name for name, _, _ in parts}, {name: set(ast.literal_eval(listed)) for name, _, listed in parts if listed}


def test_each_break_is_real_and_has_its_upgrade_step_in_the_changelog():
    changelog = " ".join((CHECKOUT / "docs" / "changelog.md").read_text(encoding="utf-8").split())
    assert [each.then for each in BREAKS if each.upgrade_step not in changelog] == []
    assert {each.then for each in BREAKS} & set(public_names()) == set()


def test_a_client_with_its_old_token_gets_the_answers_that_it_got(recording, dead_url):
    bridge = recording.bridge
    bridge.run("migrate")
    bridge.configure(hermes_api_url=dead_url, hermes_api_key="k" * 16)
    told_then = json.loads(recording.read("answers.json").replace("@HERMES@", dead_url))
    assert_holds(answers(bridge.start()), told_then)

    again = {"message": "Hello", "conversation_key": "kept", "idempotency_key": "first"}
    repeated = Client(bridge, "keeper").call("hermes_chat", **again).json
    assert (repeated["deduplicated"], repeated["result"]) == (True, "echo: Hello")
