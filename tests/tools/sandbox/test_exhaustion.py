"""The owner stays in charge of a machine that a command has used up. Each is a small one, in namespaces of its own."""

import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from hermesbridge.storage import reserve
from tests.soak.disks import SmallDisk
from tests.support.bridge import Bridge
from tests.support.first_setup import Codex, set_up
from tests.support.processes import eventually, working_in
from tests.support.users import ORDINARY, as_an_ordinary_user

pytestmark = [pytest.mark.slow, pytest.mark.needs("landlock", "bwrap", "unshare", "nsenter", "prlimit", "setpriv")]

FORK_UNTIL_REFUSED = """python3 -c '
import os, time
for _ in range(200):
    try:
        if not os.fork():
            break
    except BlockingIOError:
        open("refused", "w").close()
        break
time.sleep(80)'"""


@pytest.fixture
def crowded(template):
    """An ordinary user's bridge, who may have 120 processes."""
    with tempfile.TemporaryDirectory() as folder, closing(Bridge(Path(folder), template)) as bridge:
        set_up(bridge)
        user = []
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", f"{ORDINARY}:{ORDINARY}", folder], check=True)
            user = as_an_ordinary_user()
        bridge.command = (*user, "unshare", "--map-current-user", "prlimit", "--nproc=120", *bridge.command)
        yield bridge.start()
        bridge.run("stop")


def test_a_command_that_forks_until_it_is_refused_can_be_ended_in_every_way(crowded):
    codex, project = Codex(crowded), crowded.folder / "project"

    def forked(**more):
        reply = codex.run(FORK_UNTIL_REFUSED, yield_time_ms=0, **more)
        eventually((project / "refused").exists, "a fork to be refused")
        (project / "refused").unlink()
        return reply

    reply = forked()
    assert crowded.request("GET", "/health").status_code == 200
    assert codex.go_on(reply, kill=True)["ended_by"] == "kill"
    assert codex.go_on(forked(timeout=3))["ended_by"] == "timeout"
    forked()
    crowded.admin.press(crowded.admin.get(""), "Turn the kill switch on")
    eventually(lambda: crowded.sql("SELECT ended_by FROM tools_process")[-1] == ("forbidden",))
    assert working_in(project) == []


def test_a_command_that_fills_the_data_folders_disk_is_ended_and_its_files_go(bridge):
    set_up(bridge)
    codex = Codex(bridge)
    with SmallDisk(bridge) as disk:
        bridge.start()
        for line in ("yes > /tmp/out; sleep 80", "yes > ~/out"):
            note = codex.run(line)["note"]
            assert f"{bridge.home / 'sandbox'} is nearly full" in note
            assert codex.call("write_file", path="after.txt", content=line, overwrite=True).json["ok"]

        # The owner fills it: a command that writes nothing goes on, and the reserve serves the owner.
        idle = codex.run("read word; echo $word", yield_time_ms=0)
        with disk.full(spares_the_reserve=True):
            assert "/admin/" in bridge.run("login").stdout
            assert codex.go_on(idle, chars="alive\n")["output"] == "alive\n"
            bridge.run("config", "set", "read_only", "true")
            assert codex.run("true")["error"]["code"] == "read_only"
        disk.wait_for_the_reserve()
        bridge.stop()


def test_a_reserve_whose_making_was_cut_short_is_made_whole(bridge):
    (bridge.home / reserve.FILE).write_bytes(b"cut short")
    bridge.start()
    eventually(lambda: (bridge.home / reserve.FILE).stat().st_size == reserve.BYTES, "the reserve to be made again")


def test_a_server_starts_on_a_disk_that_the_last_ones_command_left_full(bridge):
    set_up(bridge)
    codex = Codex(bridge)
    with SmallDisk(bridge) as disk:
        bridge.start()
        assert codex.run("true")["exit_code"] == 0
        bridge.kill()
        (disk.inside / "reserve").unlink()
        [private] = disk.inside.glob("sandbox/scratch-*/tmp")
        with open(private / "out", "wb") as out:
            subprocess.run(["yes"], stdout=out, stderr=subprocess.DEVNULL)
        bridge.start()
        assert codex.run("echo again")["output"] == "again\n"
        bridge.stop()


def test_a_command_that_fills_a_roots_disk_is_ended_with_room_left(bridge):
    project = set_up(bridge)
    mounting = 'mount -t tmpfs -o size=16m none "$0" && exec "$@"'
    bridge.command = ("unshare", "--map-root-user", "--mount", "sh", "-c", mounting, project, *bridge.command)
    codex = Codex(bridge.start())
    reply = codex.run("while head -c 500000 /dev/zero >> log; do sleep 0.1; done; sleep 80")
    assert (reply["ended_by"], f"the disk of {project}" in reply["note"]) == ("disk", True)
    assert codex.run("rm log")["exit_code"] == 0
