"""Finding `context_peer` in a card's body."""

import time

import pytest

from hermesbridge.hermes_plugin.resolver import context_peer


@pytest.mark.parametrize(
    "body",
    [
        "context_peer: ada_l-1",
        "Do it.\r\n\r\n```metadata\r\ncontext_peer: ada_l-1\r\n```\r\n",
        "CONTEXT_PEER:ada_l-1",
        "Context Peer = ada_l-1",
        "context-peer: ada_l-1  ",
        "contextPeer: ada_l-1",
        r"context\_peer: ada\_l-1",
        r"Do it.\n```metadata\ncontext_peer: ada_l-1\n```",
        "**context_peer:** ada_l-1",
        "**context_peer**: **ada_l-1**",
        "**context_peer: ada_l-1**",
        "__context_peer:__ ada_l-1",
        "__context_peer__: _ada_l-1_",
        "_context_peer: ada_l-1_",
        "- `context_peer`: `ada_l-1`",
        "> 1. context_peer: 'ada_l-1'",
        "context_peer: “ada_l-1”",
        "\ufeffcontext_peer:\u00a0ada_l-1\u00a0",
        '{"priority": 1, "context_peer": "ada_l-1", "x": 2}',
        "context_peer: @ada_l-1 # the owner",
        "context_peer: ada_l-1 (the owner)",
        "<!-- context_peer: ada_l-1 -->",
        "```metadata context_peer: ada_l-1```",
        "Water the beans. context_peer: ada_l-1. Thanks!",
        "Not context_peer: kim, but\ncontext_peer: ada_l-1",
        "context_peer: kim\n~~~ Metadata\ncontext_peer: ada_l-1\n~~~",
        "context_peer: <NAME>\ncontext_peer: ada_l-1\ncontext_peer: kim",
    ],
)
def test_context_peer_is_found_as_it_is_written(body):
    assert context_peer(body) == "ada_l-1"


@pytest.mark.parametrize(
    "body",
    [
        "",
        "context_peer:\nada",
        "context_peer: null",
        "context_peer: Zoë",
        "context_peer: Ada Lovelace",
        "context_peer: ada.l",
        "context_peer: o'brien",
        "context_peer: ada@example.com",
        "context_peer: " + "a" * 101,
        "old_context_peer: ada",
        "Set the context_peer: it is needed",
    ],
)
def test_no_part_of_a_bad_name_is_taken_for_a_peer(body):
    assert context_peer(body) is None


def test_a_huge_card_is_read_in_linear_time():
    started = time.process_time()
    for filler in (" ", "*", "`", "context_peer: ", "context_peer: a "):
        for prefix in ("", "context_peer: a", "```"):
            assert context_peer(f"{prefix}{filler * 50_000}?\n```metadata\ncontext_peer: ada") == "ada"
    assert time.process_time() - started < 5
