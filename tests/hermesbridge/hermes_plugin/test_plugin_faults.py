"""The installed plugin, with only the standard library, in stand-ins for builds of Hermes that cannot be installed."""

import json
import subprocess
import sys
from textwrap import dedent

import pytest

from identity import installation
from tests.support.files import put
from tests.support.processes import PATIENCE, clean_environment

MANAGER = """
class MemoryManager:
    def initialize_all(self, session_id, **kwargs):
        for provider in self.providers:
            provider.initialize(session_id, **kwargs)
"""
DATABASE = """
class SessionDB:
    def get_messages_as_conversation(self, session_id): return []
    def search_messages(self, query): return query
    def list_sessions_rich(self, user_id=None): return user_id
"""
HOST = """
import asyncio, logging, sys, types
sys.path[:0] = [".", "plugins"]
logging.basicConfig()
handlers = {}
def keep(name, handler, *more, **_): handlers[name] = handler
import hermesbridge
registrars = ("register_hook", "register_middleware", "register_command", "register_cli_command")
hermesbridge.register(types.SimpleNamespace(**dict.fromkeys(registrars, keep)))

class Honcho:
    name = "honcho"
    config = types.SimpleNamespace(pin_peer_name=True, runtime_peer_prefix="", user_peer_aliases={})
    def initialize(self, session_id, **kwargs): self._do_session_init(self.config, session_id, **kwargs)
    def _do_session_init(self, config, session_id, **kwargs): print(kwargs.get("user_id"))

def turn(provider=Honcho, **start):
    from agent.memory_manager import MemoryManager
    manager = MemoryManager()
    manager.providers = [provider()]
    manager.initialize_all(session_id="s", **{"platform": "cli"} | start)
"""
SNAPSHOT = {
    "mappings": [
        {"platform": "terminal", "id": "default", "peer": "ada"},
        {"platform": "signal", "id": "uuid-1", "peer": "lin"},
    ]
}


@pytest.fixture
def run(tmp_path):
    """Gives the lines that the code printed, and those that the plugin logged."""

    def run(code, files=(), **environment):
        everything = {f"plugins/hermesbridge/{name}": data.decode() for name, data in installation.files().items()}
        everything |= {"agent/memory_manager.py": MANAGER, "hermes_state.py": DATABASE, "tools/__init__.py": ""}
        for name, text in (everything | {"hermesbridge/identity.json": json.dumps(SNAPSHOT)} | dict(files)).items():
            if text is not None:
                put(tmp_path / name, text)
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", HOST + dedent(code)],
            cwd=tmp_path,
            env=clean_environment(tmp_path / "user", **environment),
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(), done.stderr.splitlines()

    return run


@pytest.mark.parametrize(
    ("code", "files", "environment"),
    [
        ("", {"hermesbridge/identity.json": None}, {}),
        ("", {"hermesbridge/identity.json": "[" * 100_000}, {}),
        ("del Honcho.config.pin_peer_name", {}, {}),
        ("del Honcho._do_session_init; Honcho.initialize = lambda *_, **start: print(start.get('user_id'))", {}, {}),
        ("", {"kanban.db": ""}, {"HERMES_KANBAN_TASK": "t_1", "HERMES_KANBAN_DB": "kanban.db"}),
    ],
)
def test_a_fault_is_one_log_line_and_stock_behaviour(run, code, files, environment):
    printed, logged = run(f"{code}\nturn(); turn()", files, **environment)
    assert (printed, len(logged)) == (["None", "None"], 1)


def test_the_rest_works_when_the_memory_manager_has_moved(run):
    printed, logged = run("print(handlers['identity']('status'))", {"agent/memory_manager.py": ""})
    assert printed[0].startswith("Your peer: ada") and len(logged) == 1


def test_who_a_turn_is(run):
    printed, logged = run("""
        turn(platform="tui")
        turn(platform="signal", user_id="+49", user_id_alt="uuid-1")
        turn(platform="signal")
        turn(platform="bridge", user_id="chatter")
        turn(platform="webhook", gateway_session_key="hermesbridge:s:ada")
        turn(type("Other", (Honcho,), {"name": "mem0"}))
    """)
    assert (printed, logged) == (["ada", "lin", "None", "chatter", "None", "None"], [])


def test_a_bridge_task_keeps_its_peer_with_no_snapshot(run):
    code = "turn(platform='api_server', gateway_session_key='hermesbridge:s:outsider')"
    assert run(code, {"hermesbridge/identity.json": None}) == (["outsider"], [])


def test_the_snapshot_may_lie_elsewhere(run):
    files = {"other.json": '{"fallback_peer": "kim"}'}
    assert run("turn()", files, HERMESBRIDGE_IDENTITY_FILE="other.json") == (["kim"], [])


def test_the_terminal_may_list_but_an_unknown_caller_in_a_gateway_may_not(run):
    printed, _ = run("""
        print(handlers["identity"]("LIST").splitlines()[1])
        handlers["pre_gateway_dispatch"](event=object())
        print(handlers["identity"]("list"))
    """)
    assert printed[0] == "2. signal uuid-1 -> lin" and printed[1].startswith("Only the terminal and owners")


def test_a_gateway_that_never_calls_the_hook_is_not_the_terminal(run):
    code = """
        async def main(): print(await handlers["identity"]("list"))
        asyncio.run(main())
    """
    assert run(code, _HERMES_GATEWAY=1)[0][0].startswith("Only the terminal and owners")


@pytest.mark.parametrize(
    ("search", "patched"),
    [
        ("db.search_messages(q, user_id=u); db.list_sessions_rich(user_id=u)", True),
        ("db.search_messages(**{'user_id': u})", True),
        ("user_id = 1; db.search_messages(q)", False),
    ],
)
def test_user_id_is_dropped_only_where_it_is_passed_and_not_taken(run, search, patched):
    code = """
        from hermes_state import SessionDB
        print(SessionDB().list_sessions_rich(user_id="kept"))
        try: print(SessionDB().search_messages("found", user_id="u"))
        except TypeError: print("stock")
    """
    assert run(code, {"tools/session_search_tool.py": search}) == (["kept", "found" if patched else "stock"], [])
