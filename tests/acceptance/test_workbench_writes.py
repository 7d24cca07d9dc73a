"""Real Hermes fixes a project through the bridge, and a dying server leaves nothing half done or running."""

import os
import signal
import sys
from itertools import count, groupby

import httpx
import pytest

from tests.support.files import tree
from tests.support.hermes import Hermes
from tests.support.model import call, say, script
from tests.support.processes import CHECKOUT, eventually, working_in

BROKEN = b"def add(a, b):\r\n    return a - b\r\n"
FIX = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
THREE_FILES = """\
*** Begin Patch
*** Update File: kept
-old
+new
*** Delete File: gone
*** Add File: folder/added
+new
*** End Patch"""


@pytest.fixture
def project(bridge, tmp_path):
    (folder := tmp_path / "project").mkdir()
    bridge.add_root(folder)
    bridge.configure(read_only=False, allow_patch=True, allow_exec=True)
    return folder


@pytest.mark.needs("landlock")
def test_real_hermes_patches_a_failing_test_runs_pytest_and_undoes(bridge, project, model, tmp_path):
    (project / "calc.py").write_bytes(BROKEN)
    (project / "test_calc.py").write_bytes(b"from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n")
    bridge.env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), bridge.env["PATH"]])
    bridge.run("rule", "add", "python -B -m pytest")
    server = bridge.start().client().as_mcp_server()
    hermes = Hermes(tmp_path / "hermes", model, mcp_servers={"chatbridge": server}).enable_api()
    cmd = "python -B -m pytest -q -p no:django -p no:hypothesispytest"
    test = call("mcp__chatbridge__exec_command", cmd=cmd, yield_time_ms=30_000)
    steps = test, call("mcp__chatbridge__apply_patch", patch=FIX), test, call("mcp__chatbridge__undo_patch")
    prompt = script(*steps, say("Done."))
    try:
        hermes.start().start_run(prompt)
        red, patched, green, undone = model.wait_for(prompt, step=4).results
    finally:
        hermes.kill()
    assert "1 failed" in red
    assert "change_id" in patched
    assert "1 passed" in green
    assert 'sandboxed\\":true' in green
    assert "restore" in undone
    assert (project / "calc.py").read_bytes() == BROKEN


@pytest.mark.slow
@pytest.mark.new_interpreter
def test_a_kill_at_each_step_of_a_patch_leaves_every_file_old_or_every_file_new(bridge, project):
    old, new = {"kept": b"old\n", "gone": b"old\n"}, {"kept": b"new\n", "folder": False, "folder/added": b"new\n"}

    for name, data in old.items():
        (project / name).write_bytes(data)
    client, orders = bridge.client(), bridge.folder / "die_at"
    bridge.command = (sys.executable, str(CHECKOUT / "tests" / "support" / "dying.py"))
    bridge.env["DIE_AT"] = str(orders)
    bridge.start()
    outcomes, was_mixed = [], False
    for step in count(1):
        orders.write_text(str(step), encoding="ascii")
        try:
            assert client.call("apply_patch", patch=THREE_FILES, create_dirs=True).json["ok"]
            break
        except httpx.TransportError:
            bridge.kill()
        was_mixed |= tree(project).get("kept") == b"old\n" and "gone" not in tree(project)
        bridge.start()
        outcomes.append("new" if tree(project) == new else "old")
        if tree(project) == new:
            assert client.call("apply_patch", patch=THREE_FILES, create_dirs=True).json["deduplicated"]
            assert client.call("undo_patch").json["ok"]
        assert tree(project) == old, f"after a kill at step {step}"
        assert not (bridge.home / "undo" / "journal").exists()
        assert bridge.sql("SELECT count(*) FROM tools_change WHERE cause = 'patch'") == [(outcomes.count("new"),)]
    assert was_mixed
    assert [outcome for outcome, _ in groupby(outcomes)] == ["old", "new"]


@pytest.mark.parametrize(("how", "why"), [(signal.SIGTERM, "shutdown"), (signal.SIGKILL, "crash")])
@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.needs("landlock", "bwrap")
def test_a_command_from_the_login_path_does_not_outlive_the_server(bridge, project, how, why, sandbox):
    user = bridge.folder / "user"
    (user / "tools").mkdir()
    (user / ".profile").write_text('echo Welcome\nPATH="$HOME/tools:$PATH"\n', encoding="ascii")
    (user / "tools" / "serve").write_text("#!/bin/sh\nsleep 100 &\ntouch up\nwait\n", encoding="ascii")
    (user / "tools" / "serve").chmod(0o755)
    bridge.env |= {"PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}
    bridge.add_rule("serve", sandbox=sandbox)
    client = bridge.start().client()
    session = client.call("exec_command", cmd="serve", yield_time_ms=0).json["session_id"]
    eventually((project / "up").exists)
    [(temporary,)] = bridge.sql("SELECT temporary FROM tools_process")
    assert len(working_in(project)) >= 2
    bridge.stop(how)
    if how == signal.SIGKILL:
        # The full sandbox ends with the server. Anything else is left for the next start.
        eventually(lambda: bool(working_in(project)) != sandbox)
        bridge.start()
        assert client.call("write_stdin", session_id=session).code == "session_not_found"
    assert not working_in(project)
    assert not os.path.exists(temporary)
    assert bridge.sql("SELECT ended_by FROM tools_process") == [(why,)]


def test_without_landlock_the_result_the_admin_and_doctor_say_so(bridge, project):
    without = "from tools.sandbox import launcher; launcher.landlock_version = lambda: 0"
    bridge.command = (sys.executable, "-c", f"{without}; from hermesbridge.cli import main; main()")
    bridge.env["PYTHONPATH"] = str(CHECKOUT)
    bridge.add_rule("true")
    reply = bridge.start().client().call("exec_command", cmd="true", yield_time_ms=30_000).json
    assert (reply["exit_code"], reply["sandboxed"]) == (0, False)
    assert reply["sandbox"] == "none"
    assert "There is no sandbox on this machine" in bridge.admin.get("tools/rule/1/change/")
    assert "Commands run with no sandbox" in bridge.run("doctor", check=False).stdout
