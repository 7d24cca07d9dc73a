"""After `setup --yes`, a change to a file that other programs run unasked waits for the owner."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tests.support.approvals import call_with_a_prompt, waiting
from tests.support.files import put
from tests.support.first_setup import Codex, set_up
from tests.support.processes import eventually
from tests.tools.test_downloads import DATA, serving

HOOK = "#!/bin/sh\necho planted\n"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def server(new_bridge, authority):
    set_up(server := new_bridge(), "--access", "edit")
    authority.cert_pem.write_to_path(server.folder / "ca.pem")
    server.env["SSL_CERT_FILE"] = str(server.folder / "ca.pem")
    return server.start()


@pytest.fixture
def project(server):
    yield (project := server.folder / "project")
    for request in waiting(server):
        server.run("deny", request["id"])
    for entry in project.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


@pytest.fixture
def codex(server):
    return Codex(server)


@pytest.fixture
def send(server, codex, project):
    """Makes a call that must ask, and gives its reply as a future, with the request as the owner sees it."""

    def send(tool, **arguments):
        known = {request["id"] for request in waiting(server)}
        reply = threads.submit(lambda: codex.call(tool, **arguments).json)
        new = eventually(lambda: [each for each in waiting(server) if each["id"] not in known] or reply.done())
        assert new is not True, reply.result()
        return reply, new[0]

    with ThreadPoolExecutor() as threads:
        yield send


def test_a_hook_is_written_only_after_a_yes_to_its_diff_and_a_repeat_gets_the_result(server, codex, project):
    call = {"path": ".husky/pre-commit", "content": f"{HOOK}true {'x' * 3000} <b>\u202e hidden {'y' * 3000}\n"}
    first = codex.call("write_file", **call).json
    [request] = waiting(server)
    assert first["approval"] == {"approval_id": request["id"], "url": request["url"], "lapses_at": request["lapses_at"]}
    assert not (project / ".husky").exists()
    assert "+echo planted" in request["diff"]
    assert "<b>\\u202e hidden" in server.run("approvals").stdout
    assert "&lt;b&gt;" in server.admin.panel("needs_you")
    for more in (["--always"], ["--for", "5"]):
        assert server.run("approve", request["id"], *more, check=False).returncode

    put(project / "app.py", "The owner works meanwhile.")
    assert codex.call("write_file", path="notes.txt", content="So does the client.").json["change_id"]
    server.admin.press(server.admin.get(""), "Approve once", choice="approve")
    assert (project / call["path"]).read_text(encoding="utf-8") == call["content"]
    result = codex.call("write_file", **call).json
    assert ("approval" in result, result["files"][0]["action"]) == (False, "add")
    assert server.sql("SELECT diff FROM hermesbridge_approval WHERE public_id = ?", request["id"]) == [("",)]
    assert server.sql("SELECT * FROM tools_flaggedfile") == []
    assert codex.call("undo_patch", change_id=result["change_id"]).json["ok"]
    assert not (project / ".husky").exists()


@pytest.mark.parametrize(
    "path", [".claude/settings.json", "web/.vscode/tasks.json", ".hg/hgrc", ".agents/mcp_config.json", ".ENVRC"]
)
def test_a_no_leaves_it_unwritten(server, send, project, path):
    reply, request = send("write_file", path=path, content="{}")
    server.run("deny", request["id"])
    assert (reply.result()["error"]["code"], list(project.iterdir())) == ("approval_denied", [])


def test_an_edit_a_move_and_a_removal_wait_with_the_rest_of_their_patch(server, send, project):
    put(project / ".envrc", "use node\n")
    put(project / "hooks" / "pre-commit", HOOK)
    reply, request = send("edit", paths=[".envrc"], old="node", new="python")
    assert "-use node\n+use python" in request["diff"]
    server.run("approve", request["id"])
    assert (reply.result()["ok"], (project / ".envrc").read_bytes()) == (True, b"use python\n")

    move = "*** Add File: plain.txt\n+plain\n*** Update File: hooks\n*** Move to: .husky\n"
    for patch, shown in ((move, "+echo planted"), ("*** Delete File: .envrc\n", "-use python")):
        reply, request = send("apply_patch", patch=f"*** Begin Patch\n{patch}*** End Patch")
        assert shown in request["diff"]
        server.run("deny", request["id"])
        assert reply.result()["error"]["code"] == "approval_denied"
    assert sorted(entry.name for entry in project.iterdir()) == [".envrc", "hooks"]


def test_a_download_waits_and_is_fetched_once(server, send, project, authority):
    server.configure(allow_save=True, download_hosts="localhost")
    with serving(authority) as host:
        reply, request = send("download_artifact", url=f"{host.url}/file", dest=".envrc")
        assert ("not text" in request["diff"], list(project.iterdir())) == (True, [])
        server.run("approve", request["id"])
        assert (reply.result()["size"], (project / ".envrc").read_bytes(), host.asked) == (len(DATA), DATA, ["file"])


def test_a_file_that_the_owner_changed_meanwhile_is_not_written_over(server, send, project):
    put(project / ".envrc", "one\ntwo\n")
    reply, request = send("edit", paths=[".envrc"], old="two", new="three")
    put(project / ".envrc", "mine\ntwo\n")
    assert "no longer as they were shown" in server.run("approve", request["id"], check=False).stderr
    assert (reply.result()["error"]["code"], (project / ".envrc").read_bytes()) == ("approval_lapsed", b"mine\ntwo\n")


def test_an_undo_that_would_bring_a_hook_back_waits(server, send, project):
    put(project / ".husky" / "pre-commit", HOOK)
    reply, request = send("edit", paths=[".husky/pre-commit"], old=HOOK, new="true\n")
    server.run("approve", request["id"])
    reply, request = send("undo_patch", change_id=reply.result()["change_id"])
    assert ("+echo planted" in request["diff"], (project / ".husky/pre-commit").read_bytes()) == (True, b"true\n")
    server.run("approve", request["id"])
    assert (reply.result()["ok"], (project / ".husky/pre-commit").read_bytes()) == (True, HOOK.encode())


@pytest.mark.needs("git")
def test_a_script_that_gits_configuration_names_or_a_link_leads_to_waits(server, codex, send, project):
    subprocess.run(["git", "init", "-q", project], check=True)
    named = {
        "hook.lint.command": 'sh "tools/lint.sh" --all',
        "filter.x.clean": "./clean %f",
        "diff.x.textconv": "sh show",
    }
    for setting in named.items():
        subprocess.run(["git", "-C", project, "config", *setting], check=True)
    put(project / "show", "cat")
    (project / ".claude").symlink_to("shared/claude")
    for path in ("tools/lint.sh", "clean", "show", "shared/claude/settings.json"):
        reply, request = send("write_file", path=path, content=HOOK, overwrite=True)
        server.run("deny", request["id"])
        assert reply.result()["error"]["code"] == "approval_denied"
    for path in ("tools/other.sh", "sh", "node_modules/a/.vscode/tasks.json", ".github/workflows/test.yml"):
        assert codex.call("write_file", path=path, content=HOOK).json["change_id"]


def test_the_kill_switch_withdraws_it_and_only_four_wait(server, codex, send, project):
    replies = [send("write_file", path=f".vscode/{number}.json", content="{}")[0] for number in range(4)]
    assert codex.call("write_file", path=".envrc", content="true").code == "too_many_approvals"
    server.configure(read_only=True)
    assert {reply.result()["error"]["code"] for reply in replies} == {"approval_lapsed"}
    server.configure(read_only=False)
    assert (waiting(server), list(project.iterdir())) == ([], [])


def test_one_too_long_to_read_is_refused(codex, project):
    assert codex.call("write_file", path=".envrc", content="true\n" * 50_000).code == "too_large"


def test_a_client_that_may_ask_in_its_own_prompt_shows_the_diff(server, project):
    trusted, call = server.client("--ask-in-client"), {"path": ".envrc", "content": HOOK}
    question = call_with_a_prompt(trusted, "write_file", call)
    assert "+echo planted" in json.dumps(question)
    assert call_with_a_prompt(trusted, "write_file", call, question, {"action": "accept"}).json["change_id"]
    assert (project / ".envrc").exists()
