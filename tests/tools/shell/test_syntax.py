import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermesbridge.errors import BridgeError
from tools.shell import syntax


@pytest.mark.parametrize(
    "line",
    ["a; b", "a && b", "a | b", "a > b", "a 2>&1", "a < b", "a &", "a $(b)", "a `b`", "a $HOME", "a\nb", "a ${b}"],
)
@pytest.mark.parametrize("windows", [False, True])
def test_operators_are_refused_and_are_text_in_quotes(line, windows):
    with pytest.raises(BridgeError) as caught:
        syntax.plain_words(line, windows=windows)
    assert caught.value.code == "shell_syntax"
    assert syntax.plain_words(f"echo '{line}'", windows=windows) == ["echo", line]
    if windows or not set(line) & set("$`"):
        assert syntax.plain_words(f'echo "{line}"', windows=windows) == ["echo", line]
    else:
        assert syntax.ShellLine.read(f'echo "{line}"').words == ()


@pytest.mark.parametrize("line", ["", "  ", "''", "echo 'open", 'echo "open', "a\0b"])
def test_a_broken_line_is_refused(line):
    with pytest.raises(BridgeError) as caught:
        syntax.plain_words(line)
    assert caught.value.code == "invalid_command"


def test_escapes_follow_the_platform():
    assert syntax.plain_words('a\\ b \\; "c\\"\\d" e\\\nf "" end\\$ x#\n') == [
        "a b",
        ";",
        'c"\\d',
        "ef",
        "",
        "end$",
        "x#",
    ]
    line = r'C:\bin\a.exe "C:\My Files\" "say ""hi"""'
    assert syntax.plain_words(line, windows=True) == ["C:\\bin\\a.exe", "C:\\My Files\\", 'say "hi"']


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(alphabet="a '\"\\$;\n*é")))
def test_any_words_survive_quoting(arguments):
    assert syntax.plain_words(shlex.join(["x", *arguments]), windows=False) == ["x", *arguments]
    assert syntax.plain_words(syntax.join(["x", *arguments], windows=True), windows=True) == ["x", *arguments]


def test_a_batch_program_gets_every_word_in_quotes():
    line = syntax.for_windows([r"C:\Program Files\npm.cmd", "test", "a&b|c", "dir\\"], "cmd.exe")
    assert line == r'"cmd.exe" /d /v:off /s /c ""C:\Program Files\npm.cmd" "test" "a&b|c" "dir\\""'
    for bad in ('" & calc', "%PATH%", "a\nb"):
        with pytest.raises(BridgeError):
            syntax.for_windows(["npm.cmd", bad], "cmd.exe")


def test_rules_that_amount_to_a_shell_are_told_apart():
    for line in ("python", "/bin/bash", "python3.11 -c", "python -m", "node -e", "git", "uv run", "PowerShell.exe"):
        assert syntax.amounts_to_a_shell(line.split(), exact=False), line
    for line in ("python -m pytest", "git status", "npm test", "ls"):
        assert not syntax.amounts_to_a_shell(line.split(), exact=False), line
    assert syntax.amounts_to_a_shell(["bash"], exact=True)


def test_a_comment_is_not_passed_on_as_arguments():
    with pytest.raises(BridgeError, match="'#' means something"):
        syntax.plain_words("rm old.log # not src")
    assert syntax.plain_words("echo C# '#'") == ["echo", "C#", "#"]


@pytest.mark.parametrize("first", ["time", "if", "A=1"])
def test_a_word_of_the_shells_own_names_a_program_only_in_quotes(first):
    assert syntax.ShellLine.read(f"{first} make").words == ()
    assert syntax.plain_words(syntax.join([first, "make"])) == [first, "make"]
