"""Protected files that appear while a command runs: the owner's, and the command's own."""

import pytest

from tests.support.files import put, tree
from tests.support.made_up import letters, private_key
from tests.support.processes import eventually
from tests.tools.access.stored import everything_in

pytestmark = pytest.mark.needs("landlock", "bwrap")

PASSWORD = "pw" + letters(14, "running")


class Typing:
    """A shell that keeps running."""

    def __init__(self, sh):
        self.sh, self.reply = sh, sh("sh", yield_time_ms=0)
        self("true")

    def __call__(self, line):
        said = self.sh.go_on(self.reply, chars=f"{line}; echo END\n", yield_time_ms=20)["output"]
        while not said.endswith("END\n"):
            said += self.sh.go_on(self.reply, yield_time_ms=20)["output"]
        return said.removesuffix("END\n")

    def wait_until_hidden(self, name):
        eventually(lambda: "stand-in" in self(f"cat {name}"), f"{name} to be hidden")

    def end(self):
        return self.sh.go_on(self.reply, chars="exit 0\n")


def test_what_the_owner_makes_or_saves_goes_out_of_reach_and_the_command_runs_on(sh):
    sh.repository()
    put(sh.folder / "notes", "Nothing yet")
    shell = Typing(sh)
    made = {".env": f"A={PASSWORD}", "new/deploy": private_key(), "notes": private_key(), ".ssh/config": PASSWORD}
    for name, content in made.items():
        put(sh.folder / name, content)
    sh.git("remote", "add", "origin", f"https://ada:{PASSWORD}@example.com/shop.git")
    for name in (".env", "new/deploy", "notes", ".ssh/*", ".git/config"):
        shell.wait_until_hidden(name)
    assert shell("git status --porcelain; git remote get-url origin") == "https://example.com/shop.git\n"
    shell("echo lost > .env; rm -rf .env new .ssh")

    put(sh.folder / "draft", f"SAVED={PASSWORD}").rename(sh.folder / ".env")
    shell.wait_until_hidden(".env")
    assert shell("tail -1 .env") == "# SAVED=\n"
    (sh.folder / ".env").unlink()
    put(sh.folder / ".env", made[".env"])
    shell.wait_until_hidden(".env")
    reply = shell.end()
    assert (reply["exit_code"], "ended_by" in reply) == (0, False)
    assert {name: tree(sh.folder)[name].decode() for name in made} == made
    assert PASSWORD not in everything_in(sh.server.home)


def test_a_command_that_already_follows_the_file_is_ended(sh):
    reply = sh("until test -e .env; do sleep 0.02; done; exec 3<.env; touch up; sleep 100", yield_time_ms=0)
    put(sh.folder / ".env", "")
    eventually((sh.folder / "up").exists)
    put(sh.folder / ".env", f"A={PASSWORD}")
    assert sh.go_on(reply)["ended_by"] == "exposed"


@pytest.mark.parametrize(
    ("line", "name", "text"),
    [
        ("cat > .env <<EOF\nPORT=8000\nNAME='My shop'\nEOF", ".env", "PORT=8000\nNAME='My shop'\n"),
        ("printf 'PORT=1\\nAPI_TOKEN=%s\\n' abc123 > .env", ".env", "PORT=1\nAPI_TOKEN=abc123\n"),
        ("cp .env.example .env && sed -i s/80/8080/ .env", ".env", "PORT=8080\n"),
        ("mv settings.py settings.key", "settings.key", "DEBUG = True\n"),
    ],
    ids=["typed", "with a token", "from the example", "renamed"],
)
def test_a_commands_own_file_with_a_protected_name_can_be_read_and_undone(sh, line, name, text):
    put(sh.folder / "settings.py", "DEBUG = True\n")
    put(sh.folder / ".env.example", "PORT=80\n")
    before = tree(sh.folder)
    reply = sh(line)
    assert sh.out(f"cat {name}") == text
    assert "PORT=1\nAPI_TOKEN" not in everything_in(sh.server.home)
    assert sh.client.call("undo_patch", change_id=reply["change_id"]).json["ok"]
    assert tree(sh.folder) == before


def test_a_commands_own_file_is_hidden_once_the_owner_fills_it_in(sh):
    reply = sh("cat > .env", yield_time_ms=0)
    reply = sh.go_on(reply, chars="API_KEY=\n\x04")
    assert sh.out("cat .env") == "API_KEY=\n"
    put(sh.folder / ".env", f"API_KEY={PASSWORD}\n")
    assert PASSWORD not in sh.out("cat .env")
    assert sh.client.call("undo_patch", change_id=reply["change_id"]).code == "file_changed"
    assert PASSWORD not in everything_in(sh.server.home)


def test_a_clone_with_test_keys_stays_clean_and_can_be_removed(sh):
    sh.repository(sh.folder / "source", **{"test.key": private_key("a"), "fixture": private_key("b")})
    shell = Typing(sh)
    shell("git clone -q source clone")
    put(sh.folder / ".env", f"A={PASSWORD}")
    shell.wait_until_hidden(".env")
    assert shell("git -C clone status --porcelain; rm -rf clone; ls") == "source\n"
    assert shell.end()["exit_code"] == 0
