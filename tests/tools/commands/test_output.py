import json
import re

import pytest

from tools.commands.process import Output, clean


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        (b"\x1b[1;31mred\x1b[0m\r\n", "red\n"),
        (b"10%\r50%\r100%\r\ndone", "100%\ndone"),
        (b"old\x1b[2K\x1b[1Gnew\n", "new\n"),
        (b"kept\na 1\nb 1\n\x1b[2Aa 2\nb 2\n", "kept\na 2\nb 2\n"),
        (b"\x1b]0;title\x07|\b/\b-\bok\x1b(B\t\x00\xff", "ok\t␀\ufffd"),
    ],
)
def test_colours_and_redraws_are_cleaned(raw, shown):
    assert clean(raw) == shown


def test_half_a_character_or_colour_waits_for_the_rest():
    output, seen = Output(), ""
    for byte in "\x1b[31m😀é\x1b[0m!".encode():
        output.add(bytes([byte]))
        seen += output.take(100, final=False)
    assert seen == "😀é!"


@pytest.mark.parametrize("line", [b"0123456789\n", b'"\\\n', "😀".encode()])
@pytest.mark.parametrize("count", [40_000, 400_000])
def test_a_cut_keeps_both_ends_and_counts_the_rest(line, count):
    output = Output()
    output.add(raw := b"start\n" + line * count + b"end\n")
    text = output.take(10**9, final=True)
    assert (text[:6], text[-4:]) == ("start\n", "end\n")
    assert 50_000 < len(json.dumps(text, ensure_ascii=False).encode()) < 64_000
    notice = re.search(r"\[… ([\d,]+) bytes.*\n", text)
    assert int(notice[1].replace(",", "")) + len(text.replace(notice[0], "").encode()) == pytest.approx(len(raw), abs=9)
