"""Every command that the bridge prints runs as it stands."""

import re
import subprocess

import pytest

from hermesbridge.lib import program


@pytest.mark.heavy
def test_a_printed_command_runs_in_a_shell_with_no_path(owner):
    [command] = re.findall(r"`(.+) runserver`", owner.run("status"))
    done = subprocess.run(f"{command} --help", shell=True, cwd=owner.user, env={"PATH": ""}, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_quoted_word_comes_back_unchanged():
    word = 'it\'s $HOME `id` "x" é'
    assert subprocess.check_output(f"printf %s {program.quote(word)}", shell=True).decode() == word
