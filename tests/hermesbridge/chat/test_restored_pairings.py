import json
import shutil

PAIR = """
from hermesbridge.chat import pairing
from hermesbridge.hermes_plugin.chat_terms import Sender
for user in ("111", "222"):
    pairing.complete(pairing.begin().removeprefix("/pair_"), Sender("default", "telegram", user, user, "", True))
"""


def test_a_restore_brings_back_no_removed_chat_and_no_code(bridge):
    bridge.run("shell", "--command", PAIR)
    bridge.run("chat", "pair")
    bridge.run("backup", backup := bridge.folder / "backup")
    bridge.run("chat", "remove", 1)
    shutil.rmtree(bridge.home)
    shutil.copytree(backup, bridge.home)
    bridge.start()
    assert [chat["user_id"] for chat in json.loads(bridge.run("chat", "list", "--json").stdout)] == ["222"]
    assert not bridge.sql("SELECT 1 FROM hermesbridge_chatpairing")
