"""A data folder of 0.2.0 gets today's protection, and loses the copies of secrets that it had."""

import io
import json
from contextlib import closing

import pytest

from tests.releases.recording import Recording
from tests.support.bridge import Bridge, Client
from tests.support.files import put, tree
from tests.support.made_up import github_token, letters, private_key
from tests.support.processes import eventually
from tests.tools.access.stored import everything_in
from tools.changes import store

PASSWORD, TOKEN = "pw" + letters(14, "upgrade"), github_token("upgrade")


def keep_as_then(bridge, present, deleted):
    """Add files to the root's snapshot, and to change 1 the deletion of others, as 0.2.0 stored them."""
    project = bridge.folder / "project"
    [(token, steps)] = bridge.sql("SELECT token, steps FROM tools_change WHERE id = 1")
    steps = json.loads(steps)
    with store.opened(bridge.home) as opened:
        for name, text in present.items():
            digest, size = opened.add(text.encode()), len(text.encode())
            row = [bytes(put(project / name, text)), digest, json.dumps([None, [digest, 0o644, size]])]
            opened.sql("INSERT INTO entries VALUES (1, ?, ?, ?)", row)
        for name, text in deleted.items():
            digest, size = opened.put(io.BytesIO(text.encode()))
            opened.hold(token, [digest])
            steps.append([[0, 0], str(project / name), [digest, 0o644, size], None])
    bridge.sql("UPDATE tools_change SET steps = ?, diff = diff || ? WHERE id = 1", json.dumps(steps), f"\n-{TOKEN}")


@pytest.mark.needs("landlock", "bwrap")
def test_its_secrets_are_protected_and_purged_whatever_its_patterns(tmp_path, dead_url):
    with closing(Bridge(tmp_path)) as bridge:
        Recording("0.2.0", bridge).restore_files()
        present = {".netrc": PASSWORD, "deploy": private_key(), ".npmrc": f"_auth={PASSWORD}", "prod.env": PASSWORD}
        deleted = {"terraform.tfstate": f"{PASSWORD}\n", "token.txt": TOKEN, "work.txt": "Work"}
        keep_as_then(bridge, present | {"spared.env": "A=1"}, deleted)
        bridge.configure(protected_patterns="private/\n!spared.env", unlisted_commands="sandbox")
        bridge.configure(hermes_api_url=dead_url, hermes_a2a_url=dead_url)
        secrets = [PASSWORD, TOKEN, private_key().splitlines()[1]]
        assert all(secret in everything_in(bridge.home) for secret in secrets)

        keeper = Client(bridge.start(), "keeper")
        said = keeper.call("exec_command", cmd=f"cat {' '.join(present)} spared.env", yield_time_ms=30_000).text
        said += keeper.call("read", paths=[*present, "spared.env"]).text
        assert said.count("A=1") == 2
        said += keeper.call("changes", change_id="1").text + everything_in(bridge.home)
        assert [secret for secret in secrets if secret in said] == []

        undone = keeper.call("undo_patch", change_id="1").json
        assert "their copies were deleted: terraform.tfstate, token.txt" in undone["note"]
        assert tree(bridge.folder / "project").keys() & deleted.keys() == {"work.txt"}

        [backup] = (bridge.home / "upgrades").iterdir()
        finding = bridge.doctor()["old backups"]
        assert (finding["status"], str(backup) in finding["detail"]) == ("warn", True)
        with store.opened(backup) as opened:
            assert opened.size() and opened.sql("SELECT count(*) FROM chunks").fetchone() == (10,)


@pytest.mark.needs("landlock", "bwrap")
def test_its_commands_get_stand_ins_and_lose_sight_of_a_new_secret(tmp_path, dead_url):
    with closing(Bridge(tmp_path)) as bridge:
        Recording("0.2.0", bridge).restore_files()
        bridge.configure(unlisted_commands="sandbox", hermes_api_url=dead_url, hermes_a2a_url=dead_url)
        keeper, project = Client(bridge.start(), "keeper"), bridge.folder / "project"

        made = keeper.call("exec_command", cmd="echo A=1 > own.env", yield_time_ms=30_000).json
        assert not keeper.call("undo_patch", change_id=made["change_id"]).is_error
        assert not (project / "own.env").exists()

        line = "touch began; until grep -qs stand-in new.env; do sleep 0.05; done; cp new.env copy.txt"
        keeper.call("exec_command", cmd=line, yield_time_ms=0)
        eventually((project / "began").exists)
        put(project / "new.env", f"DATABASE={PASSWORD}\n")
        copy = eventually(lambda: (project / "copy.txt").exists() and (project / "copy.txt").read_bytes())
        assert (b"# DATABASE=" in copy, PASSWORD.encode() in copy) == (True, False)
