"""The work on a change grows no faster than its size, and has a bound."""

import math
import random
import time
import tracemalloc

import pytest

from hermesbridge.errors import BridgeError
from hermesbridge.lib import similarity
from tests.support.work import lines_run
from tools.changes import diffs
from tools.patches import content, matcher, parser
from tools.patches.lines import FileLines


def edit_of(hunks):
    return parser.parse(f"*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch\n")[0]


def work_for(count, hunk):
    functions = (f"    def f{number}(self):\n        step({number})\n        return\n" for number in range(count))
    data = ("class C:\n" + "".join(text + "\n" * 10 for text in functions)).encode()
    lines, result = lines_run(content.rewrite, edit_of("".join(map(hunk.format, range(count)))), data, math.inf)
    assert result.data.count(b"new()") == count
    return lines


@pytest.mark.parametrize(
    "hunk",
    [
        "@@ def f{0}(self):\n-        step({0})\n+        new()\n",
        "@@ def f{0}(\n-        return\n+        new()\n",
        "@@ f{0}(\n+        new()\n",
        "@@ class C:\n-        step({0})\n+        new()\n",
        "@@\n-        step({0})\n+        new()\n",
    ],
    ids=["whole anchors", "parts of lines, and bodies alike", "insertions", "one anchor", "no anchor"],
)
def test_ten_times_the_hunks_in_ten_times_the_file_is_about_ten_times_the_work(hunk):
    assert work_for(500, hunk) < 15 * work_for(50, hunk)


def test_a_mismatch_in_a_repetitive_file_takes_a_few_bytes_a_line():
    document, hunk = FileLines("f", b"same\n" * 20_000), edit_of("@@\n same\n-other\n").hunks[0]
    tracemalloc.start()
    try:
        assert "line 2 is 'same'" in matcher.mismatch(document, 1, hunk).cause
        assert tracemalloc.get_traced_memory()[1] < 10 * 20_000
    finally:
        tracemalloc.stop()


def test_an_edit_adds_at_most_a_million_lines(writer, write):
    write("f", "a" * 1000)
    assert writer.refusal("edit", paths="f", old="a", new="\n" * 2000, all=True).code == "too_large"


def test_a_change_whose_time_is_up_is_refused_whatever_its_kind():
    with pytest.raises(BridgeError, match="in parts"):
        content.rewrite(parser.parse("*** Delete File: f\n*** End Patch\n")[0], b"a\n", time.monotonic() - 1)


def test_a_diff_of_many_repeated_lines_is_coarse_and_takes_little_work():
    old, new = ("".join(f"{n}\n" for n in random.Random(seed).choices(range(150), k=40_000)) for seed in (1, 2))
    lines, rows = lines_run(list, diffs.hunks(old, new, math.inf))
    assert lines < 50 * 40_000
    assert [row[1:] for row in rows if row[0] in " +"] == new.split()


def test_a_comparison_past_its_deadline_is_still_true():
    assert similarity.Matcher("abc", "axc", 0).get_opcodes() == [("replace", 0, 3, 0, 3)]
