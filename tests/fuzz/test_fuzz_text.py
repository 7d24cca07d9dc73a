"""The small parsers: command words, server-sent events, `context_peer` and globs."""

import asyncio
import fnmatch
import re
import shlex
from contextlib import suppress
from itertools import pairwise

import httpx
import pytest
from hypothesis import strategies as st

from a2a import hermes_http
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin import resolver
from hermesbridge.lib.network import parse_object
from tests.support.fuzzing import AWKWARD, flood, fuzz, joined, mutated, quickly
from tools.search.query import Query
from tools.shell import syntax

SHELL = ["a", "b c", "'", '"', "\\", "\\\n", "$", "$(", "`", ";", "#", "*", "=", "%", *AWKWARD[:18]]


def test_a_command_is_refused_or_survives_being_written_out():
    accepted = []

    @fuzz(200, line=joined(SHELL, 12), windows=st.booleans())
    def check(line, windows):
        try:
            found = syntax.plain_words(line, windows=windows)
        except BridgeError as error:
            assert error.code in ("invalid_command", "shell_syntax")
        else:
            assert syntax.plain_words(syntax.join(found, windows=windows), windows=windows) == found
            accepted.append(line)

    check()
    assert len(accepted) > 20


@fuzz(60, line=joined(["a", " ", "'", '"', "\\a", "\\ a", '\\"', "\\\\", "a#"], 12))
def test_words_are_those_of_a_shell(line):
    try:
        found = syntax.plain_words(f"run {line}", windows=False)
    except BridgeError:
        with pytest.raises(ValueError, match="No closing quotation"):
            shlex.split(line)
    else:
        assert found == ["run", *shlex.split(line)]


@pytest.mark.parametrize("piece", ["\\", '\\"', '""', "a ", "1."])
@pytest.mark.parametrize("windows", [False, True])
def test_a_flood_of_words_is_split_quickly(piece, windows):
    for line in (flood(piece) + "x", '"' + flood(piece)):
        with quickly(), suppress(BridgeError):
            found = syntax.plain_words(line, windows=windows)
            syntax.amounts_to_a_shell(found, exact=False)
            syntax.for_windows(["a.cmd", *found], "cmd")


def events(chunks):
    async def source():
        for chunk in chunks:
            yield chunk

    async def gather():
        request, headers = httpx.Request("GET", "http://127.0.0.1"), {"Content-Type": "text/event-stream"}
        response = httpx.Response(200, headers=headers, content=source(), request=request)
        return [event async for event in hermes_http.events(response)]

    return asyncio.run(gather())


@fuzz(
    80,
    text=joined(
        [
            "data:",
            "data: x",
            '\ndata: {"é\u2028": 1}\n',
            "\n\n",
            "\r",
            "\r\n",
            ":",
            "event: y",
            "\0",
            "\u2028",
            "\udcff",
        ],
        15,
    ),
    cuts=st.lists(st.integers(0, 60), max_size=8),
)
def test_events_are_the_same_wherever_the_stream_is_cut(text, cuts):
    if text.endswith("\r"):  # httpx2 takes a CR that ends the stream for the end of an event too, which does no harm.
        text += "\n"
    stream = text.encode(errors="surrogateescape")
    expected, data = [], []
    for line in re.split(r"\r\n|\r|\n", stream.decode(errors="replace"))[:-1]:
        if line.startswith("data:"):
            data.append(line[5:].removeprefix(" "))
        elif data and not line:
            expected, data = [*expected, "\n".join(data)], []
    pieces = (stream[start:end] for start, end in pairwise([0, *sorted(cuts), None]))
    assert events(pieces) == [parse_object(each) for each in expected if each]


@pytest.mark.parametrize("piece", ["x", "data:\n"])
def test_an_endless_event_is_refused(piece, monkeypatch):
    chunk = flood(piece).encode()
    monkeypatch.setattr(hermes_http, "MAX_EVENT_BYTES", len(chunk))
    with quickly(), pytest.raises(ValueError, match="limit"):
        events(iter(lambda: chunk, None))


CARDS = [
    "Do it.\n```metadata\ncontext_peer: ada\n```\n",
    "- **Context peer:** `ada` (mine)",
    '__context\\_peer="_a_"__',
]


@fuzz(100, body=mutated(CARDS, ["context_peer", ":", "_", "*", "```", "metadata", "\\n", "a" * 100, "K", "ſ"]))
def test_a_card_gives_a_valid_peer_or_none(body):
    peer = resolver.context_peer(body)
    assert peer is None or resolver.is_peer(peer)


@pytest.mark.parametrize(
    "piece", ["context_peer", "context_peer:", "context_peer: a b ", " ", "_", "*", "`", "\\n", "a"]
)
def test_a_flood_in_a_card_is_read_quickly(piece):
    with quickly():
        for body in (f"context_peer: a{flood(piece)}x", f"```{flood(piece)}!context_peer: b"):
            assert resolver.context_peer(f"```metadata\ncontext_peer: ada\n```\n{body}") == "ada"


GLOB = ["a", "b", "*", "?", "[", "]", "!", "-", "^", "\\", "&&", "|", "(", ".", "é"]


@fuzz(80, pattern=joined(GLOB), name=joined(["a", "b", "-", "]", "é"], 3))
def test_a_glob_for_one_name_means_what_it_does_elsewhere(pattern, name):
    matches = Query(pattern=pattern, case_sensitive=True).name_matcher()
    assert matches(f"folder/{name}") == (not pattern or fnmatch.fnmatchcase(name, pattern))


@fuzz(80, pattern=joined([*GLOB, "{", "}", ",", "{a,b}", "/", "**"], 20))
def test_any_glob_is_taken_or_refused(pattern):
    try:
        assert Query(pattern=pattern).name_matcher()("a/b/ab.a") in (True, False)
    except BridgeError as error:
        assert error.code == "invalid_pattern"


@pytest.mark.parametrize("piece", ["*a", "**/", "**/*/", "*?", "{,}", "{", "{a,", "[", "[a-"])
def test_no_glob_backtracks(piece):
    with quickly(), suppress(BridgeError):
        matches = Query(pattern="b" + piece * (490 // len(piece)) + "*b").name_matcher()
        assert not matches("a/" * 500 + "b" + "a" * 254)
