"""Installed outside the checkout, the bridge goes from `setup --yes` to real Codex's first command."""

import json

import pytest

from tests.support import installing
from tests.support.codex import Codex
from tests.support.processes import CHECKOUT


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("package", [installing.wheel, installing.git_url])
def test_nothing_else_is_typed(bridge, tmp_path, package):
    bridge.command = (installing.install(package(tmp_path / "package"), tmp_path / "environment"),)
    installed, project = Codex(tmp_path), tmp_path / "my project"
    project.mkdir()
    bridge.env |= {"CODEX_HOME": str(installed.home), "PATH": "/usr/bin:/bin"}

    assert "Restart Codex." in bridge.run("setup", "--yes", cwd=project).stdout
    assert str(CHECKOUT) not in installed.config.read_text(encoding="utf-8")
    with installed.running() as codex:
        ran = json.loads(codex.call("exec_command", cmd="echo one two | wc -w | tee count.txt", yield_time_ms=30_000))

    assert (ran.get("exit_code"), ran.get("output")) == (0, "2\n"), ran
    assert (project / "count.txt").read_bytes() == b"2\n" and "change_id" in ran
