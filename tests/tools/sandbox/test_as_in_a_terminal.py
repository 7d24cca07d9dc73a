"""A command behaves as it would in a terminal, asks for what lies past the sandbox, and gets a lean reply."""

import json
import socket

import pytest

from tests.support.files import put

pytestmark = pytest.mark.needs("landlock", "bwrap")


@pytest.mark.needs("rg")
def test_rg_searches_the_folder_while_a_prompt_can_still_be_answered(sh):
    put(sh.folder / "notes", "a word\n")
    reply = sh("rg word; echo piped word | rg word; rg -c word < notes; read answer; echo $answer", yield_time_ms=0)
    output = reply["output"] + sh.go_on(reply, chars="typed\n")["output"]
    assert output == "notes:a word\npiped word\n1\ntyped\n"
    sh.server.configure(unlisted_commands="refuse")
    sh.server.add_rule("rg")
    assert sh.out("rg word") == sh.out("rg word | head -1") == "notes:a word\n"


def test_a_terminal_can_be_written_by_name_and_nuls_part_names(either):
    assert either.out("echo err > /dev/stderr; printf 'a\\0b\\0'", tty=True) == "err\na␀b␀"


def test_the_model_hears_that_cd_does_not_last(sh):
    assert "workdir" in sh("mkdir sub && cd sub")["note"]
    assert "note" not in sh("cd sub && pwd")


def test_an_app_that_reads_a_stand_in_says_which_argument_shows_the_real_file(sh):
    put(sh.folder / ".env", "KEY=dummy-secret\n")
    put(sh.folder / "app.sh", ". ./.env; echo key=$KEY\n")
    assert "note" not in sh("ls -a")
    reply = sh("sh app.sh", secrets=True, yield_time_ms=0)
    assert "It can read and change protected files, such as .env." in sh.asked(reply)["rights"]
    assert sh.answer(reply, "deny")["error"]["code"] == "approval_denied"
    assert sh.follow("sh app.sh", "approve", "--always")["output"] == "key=dummy-secret\n"
    put(sh.folder / ".venv/bin/tail", "#!/bin/sh\necho planted\n").chmod(0o755)
    assert sh.out("sh app.sh 2>&1 | tail -3") == "key=dummy-secret\n"


def test_a_folder_is_shown_by_its_real_path_and_the_bridges_own_cannot_be_asked_for(sh, tmp_path):
    data = put(tmp_path / "data" / "file", "text").parent
    (sh.folder / "link").symlink_to(data)
    reply = sh(f"cat link/file; touch {data}/new", folders=["link:ro"], yield_time_ms=0)
    assert sh.asked(reply)["reason"] == f"It asks for {data}."
    assert (sh.answer(reply)["output"][:4], (data / "new").exists()) == ("text", False)
    assert sh("true", folders=[str(sh.server.home)])["error"]["code"] == "not_allowed"
    assert sh("true", folders=["missing"])["error"]["code"] == "not_found"
    assert sh("true", folders=["."])["exit_code"] == 0


def test_a_socket_that_the_sandbox_shuts_is_named(sh, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / ".s.PGSQL.5432")
    put(sh.folder / "psql.py", f"import socket\ntry: socket.socket(socket.AF_UNIX).connect({path!r})\n")
    with (sh.folder / "psql.py").open("a") as script:
        script.write(f"except OSError as error: exit(f'connection to socket \"{path}\" failed: {{error.strerror}}')\n")
    with socket.create_server(path, family=socket.AF_UNIX):
        assert sh.follow("python3 psql.py")["exit_code"] == 0
    assert sh(f"echo no socket at /{'x' * 300}; false")["exit_code"] == 1
    docker = "echo Cannot connect to the Docker daemon at unix:///var/run/docker.sock; false"
    assert sh.follow(docker)["sandboxed"] is False


def test_replies_are_lean(sh):
    def size(reply):
        return len(json.dumps(reply, separators=",:"))

    sh.repository()
    assert size(sh("echo hi")) < 100
    made = sh("mkdir -p gen/{1..30} node_modules/a && touch gen/{1..30}/{1..20}.txt node_modules/a/b top")
    assert made["files"] == [{"path": "gen/", "action": "add", "count": 600}, {"path": "top", "action": "add"}]
    flat = sh("touch file-with-a-long-name-{1..600}.txt", workdir=str(sh.folder / "gen"))
    assert (flat["project"], flat["files"][0]["count"]) == (str(sh.folder), 600)
    assert size(sh("touch file-with-a-long-name-{1..600}.txt")) < 1000
