"""Real Hermes and the real Honcho client write as the right peer. The tests run in order, on one installation."""

import json
import re
import shutil
import sqlite3
import subprocess
import uuid
from contextlib import closing, suppress

import httpx
import pytest

from a2a.models.ledger import new_session_id
from hermesbridge.hermes_plugin.resolver import Directory, Person, resolve, session_key
from tests.support.bridge import Bridge
from tests.support.files import put
from tests.support.hermes import Hermes, since
from tests.support.honcho import Honcho
from tests.support.model import call, say, script
from tests.support.molecule import switch_on
from tests.support.processes import CHECKOUT, PATIENCE, eventually, free_port, kill_tree
from tests.support.workers import Agents

pytestmark = [pytest.mark.honcho, pytest.mark.slow]

SNOWFLAKE = "1234567890123456789"
ACCOUNTS = [
    ("terminal", "default", "ada"),
    ("Forum", int(SNOWFLAKE), "ada"),
    ("pager", "456", "ada"),
    ("forum", "777", "lin"),
    ("pager", "777", "noor"),
]
AGAINST_THE_PLUGIN = {
    "peerName": "pinned",
    "pinUserPeer": True,
    "runtimePeerPrefix": "rt_",
    "userPeerAliases": {"777": "aliased", "ada": "aliased", "lin": "aliased"},
}


class World:
    def __init__(self, folder, model, template):
        self.honcho, self.ports = Honcho(), {"forum": free_port(), "pager": free_port()}
        memory = {"memory": {"provider": "honcho"}}
        self.hermes = hermes = Hermes(
            folder, model, **memory, plugins={"enabled": ["chats"]}, kanban={"dispatch_interval_seconds": 1}
        ).enable_api()
        self.second = hermes.home / "profiles" / "second"
        hermes.write_config(self.second, **memory)
        self.honcho.configure(self.second, **AGAINST_THE_PLUGIN)
        self.honcho.configure(hermes.home)
        chats = hermes.home / "plugins" / "chats"
        chats.mkdir(parents=True)
        shutil.copy(CHECKOUT / "tests" / "support" / "chat_platforms.py", chats / "__init__.py")
        (chats / "plugin.yaml").write_text("name: chats\nkind: standalone\n", encoding="utf-8")
        hermes.env |= {f"{name.upper()}_PORT": str(port) for name, port in self.ports.items()}
        hermes.env |= {"HERMES_BIN": str(hermes.binary)}
        with open(hermes.home / ".env", "a", encoding="utf-8") as file:
            file.write("GATEWAY_ALLOW_ALL_USERS=true\n")
        self.bridge = Bridge(folder, template, hermes.home)
        self.bridge.env["PATH"] = f"{hermes.binary.parent}:{self.bridge.env['PATH']}"
        self.snapshot = hermes.home / "hermesbridge" / "identity.json"

    def close(self):
        self.hermes.kill()
        self.bridge.close()
        self.honcho.close()

    def say(self, platform, user, text, name="Someone"):
        """Each message opens a new chat."""

        def post():
            with suppress(httpx.ConnectError):
                url, message = f"http://127.0.0.1:{self.ports[platform]}/", {"user": user, "name": name, "text": text}
                return httpx.post(url, json=message, timeout=PATIENCE, trust_env=False).text

        return eventually(post, f"the {platform} platform")

    def peer_in_chat(self, platform, user, **more):
        text = uuid.uuid4().hex
        assert text in self.say(platform, user, text, **more)
        return self.honcho.author_of(text)

    def peer_at_terminal(self):
        text = uuid.uuid4().hex
        assert text in self.hermes.run("chat", "-Q", "-q", text).stdout
        return self.honcho.author_of(text)

    def peer_of_run(self, key=None):
        text = uuid.uuid4().hex
        self.hermes.start_run(text, key and {"X-Hermes-Session-Key": key})
        return self.honcho.author_of(text)

    def peer_of_worker(self, body, profile):
        done = self.hermes.run("kanban", "create", f"--body={body}", "--assignee", profile, "--json", "--", "A card")
        card = json.loads(done.stdout)["id"]
        peer = self.honcho.author_of(card)
        with closing(sqlite3.connect(self.hermes.home / "kanban.db")) as board:
            assert board.execute("SELECT status FROM tasks WHERE id = ?", (card,)).fetchone() == ("done",)
        return card, peer

    def log(self):
        return (self.hermes.home / "logs" / "agent.log").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def world(tmp_path_factory, model, template):
    folder = tmp_path_factory.mktemp("identity")
    model.improvise = lambda request: (
        [call("kanban_complete", summary="Done."), say("Done.")] if "work kanban task" in request.prompt else None
    )
    with closing(World(folder, model, template)) as world:
        mappings = [dict(zip(("platform", "id", "peer"), account, strict=True)) for account in ACCOUNTS]
        config = {"mappings": mappings, "boards": {"default": "gardener"}, "fallback_peer": "user"}
        (folder / "identity-config.json").write_text(json.dumps(config), encoding="utf-8")
        world.bridge.run("import_config", "identity-config.json")
        world.bridge.run("connect", "hermes")
        world.bridge.start()
        world.hermes.start()
        yield world


def test_a_task_is_its_clients_peer_or_else_the_terminals_and_a_stranger_has_its_own(world):
    def peer_of(*flags):
        client, text = world.bridge.client("--allow", *flags), uuid.uuid4().hex
        assert client.call("hermes_chat", message=text).json["ok"]
        return world.honcho.author_of(text)

    notes = put(world.hermes.home / "memories" / "USER.md", "Keeps bees.")
    assert (peer_of("delegate", "--peer", "robot"), peer_of("delegate")[:13]) == ("robot", "bridge-client")
    assert world.honcho.uploads == []
    assert peer_of("workbench,delegate") == "ada"
    assert world.honcho.uploads or since("0.20.5"), "The owner's own task uploads the notes."
    notes.unlink()


def test_a_worker_is_its_clients_peer_and_may_recall_only_that_one_unasked(world, model, tmp_path):
    world.bridge.add_root(tmp_path)
    world.bridge.configure(read_only=False, agents_enabled=True)
    agents = Agents(world.bridge.client("--allow", "workers", "--peer", "robot", "--root", tmp_path))
    text = script(call("honcho_profile"), call("honcho_profile", peer="ada"), say("Done."))
    assert agents.ended(agents.spawn(text))["state"] == "completed"
    own, other = model.wait_for(text, 2).results
    assert ("not_allowed" in own, "not_allowed" in other, world.honcho.author_of(text)) == (False, True, "robot")


def test_another_api_caller_is_not_the_terminal(world):
    world.honcho.configure(world.hermes.home, peerName="named")
    assert world.peer_of_run() == "named"
    world.honcho.configure(world.hermes.home)


def test_each_sender_in_one_molecule_chat_writes_and_recalls_as_its_own_peer(world, model):
    def peer_and_recall(sender):
        text = script(say("Noted."))
        runtime.ask(text, chat_id="shared", peer_id=sender)
        return world.honcho.author_of(text), set(re.findall(r"Known of ([\w-]+)", str(model.turns(text)[0].messages)))

    world.honcho.recalls = True
    with closing(switch_on(world.bridge)) as runtime:
        eventually(runtime.is_healthy)
        turns = [peer_and_recall(sender) for sender in ("first", "first", "second", "first")]
        world.say("pager", "456", "/identity add molecule first kim")
        turns.append(peer_and_recall("first"))
    world.honcho.recalls = False
    world.bridge.sql("DELETE FROM identity_account WHERE platform = 'molecule'")
    world.bridge.configure(molecule_enabled=False)
    first, second = (resolve(Directory(), Person("molecule", sender)).peer for sender in ("first", "second"))
    assert [peer for peer, _ in turns] == [first, first, second, first, "kim"]
    # Before 0.21 the API starts its memory anew for each run, and recalls only in a session's first turn.
    recalling = len(turns) if since("0.21.5") else 1
    assert all(recalled <= {peer, "hermes"} for peer, recalled in turns)
    assert all(peer in recalled for peer, recalled in turns[:recalling])


def test_a_stranger_is_left_alone_until_mapped_in_the_admin_with_no_restart(world):
    assert world.peer_in_chat("pager", SNOWFLAKE, name="<b>Eve</b>") == SNOWFLAKE
    assert f"the message from pager '{SNOWFLAKE}' is left to Hermes: the account is not mapped" in world.log()
    admin, page = world.bridge.admin, "identity/unmappedaccount/"
    eventually(lambda: "&lt;b&gt;Eve&lt;/b&gt;" in admin.get(page), "the stranger in the admin")
    [(row,)] = world.bridge.sql("SELECT id FROM identity_unmappedaccount")
    assert "is now eve" in admin.post(f"{page}{row}/map/", admin.form(page) | {"peer": "eve"}).text
    assert "Eve&lt;" not in admin.get(page)
    assert world.peer_in_chat("pager", SNOWFLAKE) == "eve"


def test_only_owners_list_and_change_identities(world):
    for user in ("777", "999", "ada"):
        for command in ("list", f"add forum {user} ada", "rm 1", "board default lin"):
            assert "Only the terminal and owners" in world.say("forum", user, f"/identity {command}")
    assert "Your peer: lin" in world.say("forum", "777", "/identity status")
    assert "/identity rm INDEX" in world.say("forum", "777", "/identity help")

    def owner(command):
        return world.say("pager", "456", f"/identity {command}")

    before = world.snapshot.read_bytes()
    assert "matrix @a/b:c.org is now kim" in owner("add Matrix @a/b:c.org kim")
    listed = owner("list").splitlines()
    assert listed[0] == "1. terminal default -> ada (owner)"
    [number] = [line.partition(".")[0] for line in listed if "kim" in line]
    assert "Removed matrix @a/b:c.org" in owner(f"rm {number}")
    assert "Nothing has the number 0" in owner("rm 0")
    assert "such as Zoe" in owner("add forum 5 Zoë")
    assert world.snapshot.read_bytes() == before
    assert "now lin's" in owner("board Garden lin")
    assert json.loads(world.snapshot.read_bytes())["boards"]["garden"] == "lin"


def test_a_worker_is_its_cards_peer_or_else_its_boards(world):
    assert world.peer_of_worker("context_peer: noor", "default")[1] == "noor"
    assert world.peer_of_worker("Water the beans.", "second")[1] == "gardener"


def test_with_the_bridge_stopped_a_change_says_so(world):
    world.bridge.run("stop")
    assert "not running" in world.say("pager", "456", "/identity add forum 5 kim")
    assert "5. pager 777 -> noor" in world.say("pager", "456", "/identity list")


def test_with_the_bridge_stopped_accounts_and_the_terminal_resolve(world):
    assert [world.peer_in_chat("forum", SNOWFLAKE), world.peer_in_chat("pager", "456")] == ["ada", "ada"]
    assert [world.peer_in_chat("forum", "777"), world.peer_in_chat("pager", "777")] == ["lin", "noor"]
    assert world.peer_at_terminal() == "ada"


def test_with_the_bridge_stopped_a_cards_peer_holds_against_honchos_own_settings(world):
    body = "Water the beans.\r\n\r\n```metadata\r\n**Context_Peer:** 'Lin'\r\n```"
    assert world.peer_of_worker(body, "second")[1] == "lin"


def test_with_the_bridge_stopped_a_card_with_no_peer_falls_back_and_is_flagged(world):
    card, peer = world.peer_of_worker("Water the beans.", "default")
    assert peer == "gardener"
    assert any("WARNING" in line and f"card {card}" in line for line in world.log().splitlines())


def test_a_pin_and_aliases_hold_only_for_strangers(world):
    world.honcho.configure(world.hermes.home, **AGAINST_THE_PLUGIN)
    assert [world.peer_in_chat("forum", "777"), world.peer_in_chat("forum", "5")] == ["lin", "pinned"]
    outsider = resolve(Directory(), Person("molecule", "Zoë/" * 64)).peer
    assert world.peer_of_run(session_key(new_session_id(), outsider)) == outsider
    world.honcho.configure(world.hermes.home)


def test_a_broken_snapshot_is_one_log_line_and_stock_behaviour(world):
    world.snapshot.write_text('{"mappings": [', encoding="utf-8")
    assert world.peer_in_chat("forum", "777") == "777"
    lines = world.log().count("cannot be used")
    assert world.peer_in_chat("pager", "777") == "777"
    assert world.log().count("cannot be used") == lines in (1, 2), "From 0.21 each profile has a plugin of its own."


def test_hermes_starts_the_bridge_which_fixes_the_snapshot_and_shows_the_flagged_card(world):
    port = free_port()
    command = [world.hermes.binary, "chatbridge", "serve", "--port", str(port)]
    with subprocess.Popen(command, env=world.hermes.env, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            assert f"http://127.0.0.1:{port}" in server.stdout.readline()
            assert f"is running at http://127.0.0.1:{port}" in world.hermes.run("chatbridge", "status").stdout
            again = world.hermes.run("chatbridge", "serve")
            assert (again.returncode, f"{port} already" in again.stdout) == (0, True)
            flagged = "SELECT peer FROM identity_flaggedcard"
            eventually(lambda: world.bridge.sql(flagged) == [("gardener",)] * 2, "both flagged cards")
            assert world.peer_in_chat("forum", "777") == "lin"
            server.terminate()
            assert server.wait(PATIENCE) == 0
        finally:
            kill_tree(server)


def test_with_the_plugin_removed_hermes_is_stock(world):
    world.hermes.kill()
    shutil.rmtree(world.hermes.home / "plugins" / "hermesbridge")
    world.honcho.configure(world.hermes.home, peerName="named")
    assert world.peer_at_terminal() == "named"
