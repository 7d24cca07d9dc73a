"""What holds for every command."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.new_interpreter


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("client add ../x", "Use letters"),
        ("client add x --root /", "root add PATH"),
        ("client frobnicate", "client --help"),
        ("root add /no/such/folder", "is not a folder"),
        ("config set readonly true", "Did you mean read_only?"),
    ],
)
def test_a_mistake_gets_one_line(bridge, command, remedy):
    done = bridge.run(*command.split(), check=False)
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert remedy in line
    assert not (bridge.home / "tokens" / "x").exists()


def test_a_python_without_the_packages_gets_one_line(bridge):
    command = [sys.executable, "-S", *bridge.command[1:], "status"]
    done = subprocess.run(command, env=bridge.env, capture_output=True, encoding="utf-8")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert ".venv/bin/python manage.py" in done.stderr


def test_children_inherit_the_owners_time_zone_and_not_djangos(bridge):
    show = ["shell", "--no-imports", "--command", "import os; print(os.environ.get('TZ'))"]
    assert bridge.run(*show).stdout.strip() == "None"
    bridge.env["TZ"] = "Asia/Tokyo"
    assert bridge.run(*show).stdout.strip() == "Asia/Tokyo"
