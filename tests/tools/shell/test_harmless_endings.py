import re

import pytest

from tools.shell import harmless_endings


@pytest.mark.parametrize(
    "ending",
    [
        " 2>&1",
        " >/dev/null 2> /dev/null",
        "|tail -20",
        " 2>&1 | grep -iE -A 3 'fail|a\\.b' | sort -u | head -n 5 | wc -l",
    ],
)
def test_an_ending_that_only_shapes_output_is_split_off(ending):
    split = harmless_endings.split(f"cd app && npm test{ending}")
    assert split.command == "cd app && npm test"
    assert re.sub(r"/\S*bin/| ", "", split.ending) == ending.replace(" ", "")


@pytest.mark.parametrize(
    "line",
    [
        *("a > out", "a | tee out", "a | sort -o out", "a | tail .env", "a | grep -r key", "a | grep x .env", "a | sh"),
        *('a | grep "$(b)"', "a | grep '-f.env'", "a || cat", "echo 'a | grep ';b;#'", "a \\ 2>&1", "a <<E\nE | cat"),
        *("a 2>&1; b", "a > /dev/null/../../x", "| cat", "a | grep *"),
    ],
)
def test_any_other_line_stays_whole(line):
    assert harmless_endings.split(line) == (line, "")
