"""Both patch formats: any text is applied or refused, in bounded time."""

import difflib
import hashlib
from contextlib import suppress

import pytest
from hypothesis import strategies as st

from hermesbridge.errors import BridgeError
from tests.fuzz.patches import BEGIN, END, HEAD, PATCHES, PIECES
from tests.support.fuzzing import FLOOD, flood, fuzz, mutated, quickly
from tools.patches import content, matcher, parser

FILES = [b"a\nb\nc\n", b"a\r\nb\r\nc", b"", b"\n", b"a\nb\nc\n" * 2, b"\xe9\na\nb\nc\n", "a\nb\nc".encode("utf-16")]


def apply(patch, data):
    for edit in parser.parse(patch):
        result = content.rewrite(edit, data)
    return result.data


def test_a_damaged_patch_is_applied_or_refused():
    outcomes = []

    @fuzz(400, patch=mutated(PATCHES, PIECES), data=st.sampled_from(FILES))
    def attempt(patch, data):
        try:
            result = apply(patch.encode(errors="ignore").decode(), data)  # The gate lets no surrogate through.
        except BridgeError as error:
            assert error.status < 500 and len(error.message.encode()) < 30_000
            outcomes.append("refused")
        else:
            outcomes.append("unchanged" if result == data else "changed")

    attempt()
    assert min(outcomes.count("changed"), outcomes.count("refused")) > len(outcomes) / 20


_LINES = st.lists(st.sampled_from(["a", "b", "", " ", "-- x", "+ y", "@@", "\\ z", "*** End Patch", "é"]), max_size=12)


@fuzz(80, old=_LINES, new=_LINES, context=st.integers(1, 3))
def test_a_true_diff_gives_the_new_file_or_is_refused(old, new, context):
    patch = "\n".join(difflib.unified_diff(old, new, "a/f", "b/f", lineterm="", n=context)) + "\n"
    before, after = ("".join(f"{line}\n" for line in lines).encode() for lines in (old, new))
    try:
        assert apply(patch, before) == after
    except BridgeError as error:
        assert old == new or error.code == "ambiguous_hunk"


@pytest.mark.parametrize(
    ("start", "piece", "end"),
    [
        *(("", piece, "") for piece in (" ", "\n", HEAD, "diff --git a b\n", "*** Add File: f\n")),
        *(("diff --git ", piece, "") for piece in ('"', '\\"', ' "', " b/")),
        *(("--- ", piece, "\n+++ f\n+x") for piece in (" ", "\t", " 2026-01-01 ")),
        *((HEAD + "@@", piece, "x") for piece in ("@", " ", "\n@@", "\n", "\n+", "\n-- ", "\n\\ ")),
        (HEAD + "@@ -", "9", " +1 @@\n+x"),
        (HEAD + "@@ -1 +1", " ", "x\n+x"),
        *((BEGIN, piece, END) for piece in ("\n", "@@\n", "@@ a\n", " *** End Patch\n", " a\n")),
    ],
)
def test_a_flood_is_read_quickly(start, piece, end):
    with quickly(), suppress(BridgeError):
        apply(start + flood(piece) + end, b"a\nb\nc\n")


def test_replacing_very_many_lines_is_quick():
    count = FLOOD // 4
    with quickly():
        assert apply(HEAD + "@@ -1 +1 @@\n" + "-\n" * count + "+\n" * count + "+x", b"\n" * count).endswith(b"\n\nx\n")


def test_looking_for_the_nearest_of_many_similar_lines_is_quick():
    sums = [hashlib.sha256(b"%d" % number).hexdigest() for number in range(10_000)]
    with quickly(), pytest.raises(BridgeError, match=f"line 5001 is '{sums[5000]}'"):
        apply(f"{BEGIN}-{sums[5000][:-1]}x{END}", "\n".join(sums).encode())


def test_searching_a_long_file_for_many_hunks_gives_up(monkeypatch):
    monkeypatch.setattr(matcher, "MAX_SECONDS", 0.001)
    with quickly(), pytest.raises(BridgeError, match="in parts"):
        apply(BEGIN + "@@ a\n-b\n+c\n" * parser.MAX_HUNKS + END, b"a\n" * 100_000 + b"b\n")
